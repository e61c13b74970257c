"""English sentences for all-MiniLM-L6-v2, from the reference manual that comes with Python."""

import re
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import quantref as qr
from quantref.formats.models import codec
from tests.support import hub
from tests.support.avx2 import open_session


def sentence_feeds():
    """Several hundred distinct sentences, shuffled. Two in three have padding, which is masked."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,'-]{30,200}\.", text)))
    np.random.default_rng(0).shuffle(sentences)
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(path).compile()
    for index, sentence in enumerate(sentences):
        ids = np.array([[*filter(None, tokenizer.encode(sentence).ids), *[0] * (index % 3 * 4)]])
        yield {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids * 0}


def embedding_cosines(fitted=100, unseen=200):
    """Quantize MiniLM, and compare mean-pooled embeddings in a stock onnxruntime session."""
    feeds = list(sentence_feeds())
    small = qr.quantize_model(qr.load(hub.minilm()), feeds[:fitted], threads=1)
    sessions = [open_session(m, {}, "") for m in (str(hub.minilm()), codec("onnx").write(small))]
    cosines = []
    for each in feeds[fitted : fitted + unseen]:
        a, b = (each["attention_mask"][0] @ one.run(None, each)[0][0] for one in sessions)
        cosines.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    return np.array(cosines)
