"""Takes a few steps on token ids with transformers' GPT-2 and Llama, as they are."""

import argparse
from typing import Any

import torch
import transformers
from torch.nn import functional as F
from verify import verify

WORDS = 5000
"""Enough for the classifier to be split by classes."""


def next_token(output: Any, ids: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(output.logits[:, :-1].mT, ids[:, 1:], reduction="none").mean(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--gpt2", default="distilbert/distilgpt2", help="or 'random', for a small one"
    )
    name = parser.parse_args().gpt2
    torch.manual_seed(0)
    # PyTorch's masks would differ.
    no_dropout: dict[str, Any] = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    if name == "random":
        small = transformers.GPT2Config(
            vocab_size=WORDS, n_embd=64, n_layer=2, n_head=4, **no_dropout
        )
        gpt2 = transformers.GPT2LMHeadModel(small)
    else:
        gpt2 = transformers.GPT2LMHeadModel.from_pretrained(name, **no_dropout)
    config = transformers.LlamaConfig(
        vocab_size=WORDS,
        hidden_size=64,
        intermediate_size=176,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    for module in (gpt2, transformers.LlamaForCausalLM(config)):
        print(type(module).__name__)
        batches = [((ids,), ids) for ids in torch.randint(WORDS, (3, 4, 16))]
        verify(module.train(), next_token, batches, lr=1e-4)


if __name__ == "__main__":
    main()
