"""Results as one .npy file."""

from collections.abc import Sequence
from typing import IO

import numpy as np

from streampca.data.source import Part
from streampca.fs.outputs.publishing import Result
from streampca.sinks.pieces import Piece, join
from streampca.sinks.protocol import Results, Sink


class NpySink(Sink):
    """Writes bare rows as pieces, and joins them behind a header."""

    def write_piece(self, out: IO[bytes], part: Part, results: Results) -> int:
        for values, _ in results:
            out.write(np.ascontiguousarray(values).data)
        return 0

    def finish(self, pieces: Sequence[Piece], result: Result) -> int:
        shape = (sum(piece.rows for piece in pieces), len(self.layout.fields))
        header = {"descr": self.layout.dtype.str, "fortran_order": False, "shape": shape}
        with result.create() as out:
            np.lib.format.write_array_header_1_0(out, header)
            join(pieces, out)
        return 0
