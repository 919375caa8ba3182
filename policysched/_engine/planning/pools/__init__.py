"""A job is tried once for each set of pools in which it would stand differently.

Such a *variant* of the job is its members, kept to those pools and with the standing that they
would have there.
"""
