"""What a command promises to graph builders."""

import enum


class Flags(enum.IntFlag):
    """A command's flags, with ccv's values."""

    NONE = 0
    INPLACE = 1
    """An output may be the very tensor of any input, at no extra memory."""
    PASSTHROUGH = 2
    """Each output is the first input, so a graph may drop the node where shapes agree."""
    OUTPUT_ONES = 4
    """Every output is all ones."""
    NULL_IS_ONES = 8
    """`None` in input slot 0 stands for ones."""
