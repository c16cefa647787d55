"""Real English as BERT's tokens. It comes from Python's manual, so no data set is needed."""

import json
import re
from pydoc_data.topics import topics

import numpy as np

from gputune_flow.source.fetch import fetch

TOKENIZER = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/tokenizer.json"


def tokenised_sentences(count, length):
    """Distinct ones, shuffled, and padded or cut to that length."""
    vocabulary = json.loads(fetch(TOKENIZER).read_bytes())["model"]["vocab"]
    manual = re.sub(r"\s+", " ", " ".join(topics.values()))
    found = re.findall(r"(?<=\. )[A-Z][A-Za-z ,]{40,160}\.", manual)
    rows = {tuple(_word_pieces(sentence, vocabulary))[: length - 2] for sentence in found}
    ids = np.zeros((len(rows), length), np.int64)
    for padded, row in zip(ids, sorted(rows), strict=True):
        padded[: len(row) + 2] = vocabulary["[CLS]"], *row, vocabulary["[SEP]"]
    ids = np.random.default_rng(0).choice(ids, count, replace=False)
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def _word_pieces(sentence, vocabulary):
    for word in re.findall(r"\w+|\S", sentence.lower()):
        while word != "##":
            end = next(end for end in range(len(word), 0, -1) if word[:end] in vocabulary)
            yield vocabulary[word[:end]]
            word = f"##{word[end:]}"
