"""Shrink a Parquet embedding column for vector search, and see what it costs in recall."""

import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streampca

ROWS, WIDTH, QUERIES, NEIGHBOURS = 20_000, 384, 200, 10


def nearest(vectors):
    """For the first rows, the rows that are closest by cosine, themselves left out."""
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.argsort(-vectors[:QUERIES] @ vectors.T)[:, 1 : NEIGHBOURS + 1]


rng = np.random.default_rng(0)
axes = np.linalg.qr(rng.standard_normal((WIDTH, WIDTH)))[0]
made_up = (rng.standard_normal((ROWS, WIDTH)) / np.arange(1, WIDTH + 1) ** 0.7 @ axes).astype("f4")

with tempfile.TemporaryDirectory() as folder:
    embedding = pa.FixedSizeListArray.from_arrays(made_up.ravel(), WIDTH)
    pq.write_table(
        pa.table({"doc_id": range(ROWS), "embedding": embedding}), f"{folder}/docs.parquet"
    )

    # Unit rows and no centring: dot products of the scores then approximate the cosines.
    docs = streampca.open(
        f"{folder}/docs.parquet", columns="embedding", keep="doc_id", preprocess="l2"
    )
    streampca.PCA(128, center=False).fit(docs).write_scores(docs, f"{folder}/small.parquet")
    small = pq.read_table(f"{folder}/small.parquet")

ids, scores = small["doc_id"].to_numpy(), np.column_stack(small.drop_columns("doc_id").columns)
truth = nearest(made_up)
print(f"  k  recall of the {NEIGHBOURS} nearest")
for k in (8, 16, 32, 64, 128):  # the first k scores are those of a model with k components
    found = ids[nearest(scores[:, :k])]
    recall = np.mean([np.isin(*pair).mean() for pair in zip(found, truth, strict=True)])
    print(f"{k:3}  {recall:.2f}")
