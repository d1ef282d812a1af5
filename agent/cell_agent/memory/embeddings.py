"""The optional embedder: a sentence model in ONNX, from the Hugging Face hub or a folder."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Protocol

import cell

LONGEST_INPUT = 256  # tokens


class Embedder(Protocol):
    name: str  # vectors are cached under it

    def __call__(self, text: str) -> Sequence[float]: ...


class OnnxEmbedder:
    def __init__(self, name: str) -> None:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer, Truncation

        def find(file: str) -> str:
            return os.path.join(name, file) if os.path.isdir(name) else str(hf_hub_download(name, file))

        self.name = name
        tokenizer = Tokenizer.from_file(find("tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(LONGEST_INPUT), None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one short text at a time gains little from more, and they spin
        self._model = onnxruntime.InferenceSession(find("onnx/model.onnx"), options, ["CPUExecutionProvider"])

    def __call__(self, text: str) -> Sequence[float]:
        tokens = self._tokenizer.encode(text)
        known = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = self._model.run(None, {wanted.name: [known[wanted.name]] for wanted in self._model.get_inputs()})[0]
        vector: Sequence[float] = states[0].mean(axis=0)
        return vector


@cache
def load_embedder(name: str) -> Embedder:
    """`name` is a model on the hub, such as Xenova/all-MiniLM-L6-v2, or a folder with the same files."""
    try:
        return OnnxEmbedder(name)
    except ModuleNotFoundError as error:
        raise cell.Invalid(
            f"an embedder needs the `embeddings` extra, and its package {error.name} is missing. "
            "In cell's source directory, run: pip install '.[embeddings]'"
        ) from None
    except Exception as error:  # the three libraries share no narrower class
        raise cell.Invalid(
            f"the embedder {name!r} could not be loaded; it needs tokenizer.json and onnx/model.onnx. {error}"
        ) from None
