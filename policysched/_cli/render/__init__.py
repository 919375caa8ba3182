"""Results for people: text, HTML and logs. The JSON of a result is built in `_api`."""
