"""Shrink a Parquet embedding column, index it with FAISS, and see what that costs in recall.

It needs FAISS: pip install faiss-cpu
"""

import tempfile

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streampca

DOCS, QUERIES, WIDTH, NEIGHBOURS = 20_000, 200, 384, 10


def nearest(ids, vectors, queries):
    """Index some vectors, and return for each query the ids with the largest dot products."""
    index = faiss.IndexIDMap(faiss.IndexFlatIP(vectors.shape[1]))
    index.add_with_ids(vectors.astype(np.float32), ids)
    return index.search(queries.astype(np.float32), NEIGHBOURS)[1]


rng = np.random.default_rng(0)
axes = np.linalg.qr(rng.standard_normal((WIDTH, WIDTH)))[0]
made_up = rng.standard_normal((DOCS + QUERIES, WIDTH)) / np.arange(1, WIDTH + 1) ** 0.7 @ axes
made_up /= np.linalg.norm(made_up, axis=1, keepdims=True)
embeddings, queries = np.split(made_up.astype(np.float32), [DOCS])
doc_ids = 1_000_000 + np.arange(DOCS)
truth = nearest(doc_ids, embeddings, queries)

with tempfile.TemporaryDirectory() as folder:
    column = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), WIDTH)
    pq.write_table(pa.table({"doc_id": doc_ids, "embedding": column}), f"{folder}/docs.parquet")

    # With unit rows and no centring, dot products of the scores approximate the cosines.
    docs = streampca.open(f"{folder}/docs.parquet", columns="embedding", keep="doc_id")
    full = streampca.PCA(256, center=False).fit(docs)

    print(f"  k  bytes a vector  recall of the {NEIGHBOURS} nearest")
    for k in (16, 32, 64, 128, 256):
        pca = full.truncate(k)  # reads no data
        pca.write_scores(docs, f"{folder}/{k}.parquet", vector="embedding", dtype="float16")
        small = pq.read_table(f"{folder}/{k}.parquet")
        vectors = small["embedding"].combine_chunks().flatten().to_numpy().reshape(-1, k)

        weights, offset = pca.affine()  # all that a search service needs of the model
        found = nearest(small["doc_id"].to_numpy(), vectors, queries @ weights + offset)
        recall = np.mean([np.isin(*pair).mean() for pair in zip(found, truth, strict=True)])
        print(f"{k:3}  {vectors[0].nbytes:14}  {recall:.2f}")
