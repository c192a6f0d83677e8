"""The exit statuses of every command."""

from enum import IntEnum


class Exit(IntEnum):
    YES = 0
    NO = 1
    BAD_INPUT = 2
    NO_ANSWER = 3
