"""Rank sentences by meaning with MiniLM, an ONNX model that is called from a typed function.

pip install ".[onnx]" huggingface_hub "tokenizers>=1"
python examples/sentences.py "How do I bake bread?"
"""

import argparse
from collections.abc import Callable
from pathlib import Path

from jaxtyping import Float32, Int32, Int64

import dsl
from dsl import Tensor
from dsl.onnx import Model

SENTENCES = [
    "The train to Lyon leaves at noon.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "Interest rates fell for the third month in a row.",
    "A sourdough starter needs flour, water and patience.",
    "The cat slept all afternoon on the windowsill.",
]
Tokens = Int64[Tensor, "batch seq"]


@dsl.jit
def pool(states: Float32[Tensor, "batch seq d"], mask: Tokens) -> Float32[Tensor, "batch d"]:
    """The direction of the mean of each sentence's token vectors."""
    total = dsl.einsum("batch seq, batch seq d -> batch d", mask.astype(dsl.f32), states)
    return total / dsl.vector_norm(total, "batch [d]", keepdims=True)


def ranker(model: Model) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    # The proof goes through the model's graph. Without the precondition, it finds the end of the position table.
    @dsl.typed(where="seq <= 512")
    def rank(ids: Tokens, mask: Tokens) -> tuple[Float32[Tensor, "batch-1"], Int32[Tensor, "batch-1"]]:
        """Each later sentence's cosine similarity to the first, and its position among them, nearest first."""
        outputs = model(input_ids=ids, attention_mask=mask, token_type_ids=dsl.zeros_like(ids))
        vectors = pool(outputs["last_hidden_state"], mask)
        return dsl.top_k(vectors[1:] @ vectors[0], ids.shape[0] - 1)

    return rank


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by how near they are in meaning to a query.")
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="a name on Hugging Face, or a folder")
    args = parser.parse_args()

    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    files = ["onnx/model.onnx", "tokenizer.json"]
    folder = Path(args.model if Path(args.model).is_dir() else snapshot_download(args.model, allow_patterns=files))
    model, tokenizer = dsl.onnx.load(folder / files[0]), Tokenizer.from_file(str(folder / files[1]))
    encoded = tokenizer.compile().encode_batch([args.query, *args.sentences])  # padded or cut to 128 tokens
    ids = dsl.tensor([text.ids for text in encoded], dsl.i64)
    mask = dsl.tensor([text.attention_mask for text in encoded], dsl.i64)
    scores, order = ranker(model)(ids, mask)
    for score, position in zip(scores.tolist(), order.tolist(), strict=True):
        print(f"{score:6.3f}  {args.sentences[position]}")


if __name__ == "__main__":
    main()
