"""The group: how it forms and ends, its collectives and messages, their futures, its figures."""
