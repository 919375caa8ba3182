"""What sleeping classes lack is offered to them in order: room, devices and headroom.

An offer wakes nobody by itself. The queue asks for the first class whose offer still stands, so
once what was freed is used up, the remaining offers lapse at no cost.
"""
