"""Outputs appear all or nothing, and only what streampca can show that it wrote is removed.

`checks` refuses an output, with the help of `overlap` and `ownership`. `file` writes one file.
`staging` holds the pieces of a larger result, and `publishing` puts that in its place.
`in_place` changes a folder file by file, and `sealed` names the files of one that is kept up to
date. `lease` keeps other runs out in a store. `writers` lets the making of one file go on while
others are sent.
"""

from streampca.fs.outputs.checks import check_output
from streampca.fs.outputs.file import OutputFile
from streampca.fs.outputs.journal import is_unfinished
from streampca.fs.outputs.ownership import SIGNATURE, is_named_as_a_part

__all__ = ["SIGNATURE", "OutputFile", "check_output", "is_named_as_a_part", "is_unfinished"]
