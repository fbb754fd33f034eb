"""Writes real models with a peer's answers, and ONNX's newest operator cases, into a folder.

Each has the layout of ONNX's own cases: model.onnx beside test_data_set_N/{input,output}_I.pb.
"""

import argparse
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, TypeAlias

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
import transformers
from onnx.backend.test.case import node

Feeds: TypeAlias = dict[str, Any]

GPT = "distilbert/distilgpt2"
PROMPT = "The quickest way to learn a new programming language is"
GENERATED_TOKENS = 48


def write_set(folder: Path, number: int, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    target = folder / f"test_data_set_{number}"
    target.mkdir()
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for index, array in enumerate(arrays):
            is_proto = isinstance(array, onnx.TensorProto)
            tensor = array if is_proto else onnx.numpy_helper.from_array(np.asarray(array))
            onnx.save_tensor(tensor, target / f"{kind}_{index}.pb")


def answer_with_onnxruntime(folder: Path) -> Callable[[int, Feeds], list[Any]]:
    session = onnxruntime.InferenceSession(folder / "model.onnx")

    def answer(number: int, feeds: Feeds) -> list[Any]:
        outputs: list[Any] = session.run(None, feeds)
        write_set(folder, number, [feeds[each.name] for each in session.get_inputs()], outputs)
        return outputs

    return answer


def silero(folder: Path, name: str) -> None:
    """A stream of chunks, each with the state that the one before left."""
    source = metadata.distribution("silero-vad").locate_file(f"silero_vad/data/{name}.onnx")
    shutil.copy(str(source), folder / "model.onnx")
    answer = answer_with_onnxruntime(folder)
    random = np.random.default_rng(0)
    for batch, first in ((1, 0), (3, 8)):
        state = np.zeros((2, batch, 128), np.float32)
        for chunk in range(8):
            time = (np.arange(576) + 512 * chunk) / 16000
            voice = sum(np.sin(2 * np.pi * 140 * k * time) / k for k in range(1, 12))
            sound = (0.1 * voice + 0.02 * random.normal(size=(batch, 576))).astype(np.float32)
            _, state = answer(
                first + chunk, {"input": sound, "state": state, "sr": np.array(16000)}
            )


def untrained_minilm(path: Path) -> None:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, intermediate_size=1536, return_dict=False
    )
    names = ["input_ids", "attention_mask", "token_type_ids"]
    torch.onnx.export(
        transformers.BertModel(config, add_pooling_layer=False).eval(),
        tuple(torch.ones(2, 5, dtype=torch.int64) for _ in names),
        path,
        input_names=names,
        dynamic_shapes=tuple({0: "batch", 1: "length"} for _ in names),
    )


def minilm(folder: Path, is_trained: bool) -> None:
    if is_trained:
        source = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        shutil.copy(source, folder / "model.onnx")
    else:
        untrained_minilm(folder / "model.onnx")
    answer = answer_with_onnxruntime(folder)
    random = np.random.default_rng(0)
    for number, (batch, length) in enumerate([(1, 16), (3, 41), (1, 128)]):
        ids = random.integers(1000, 30000, (batch, length))
        mask = (np.arange(length) < length - 7 * np.arange(batch)[:, None]).astype(np.int64)
        answer(number, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})


def untrained_classifier(name: str) -> torch.nn.Module:
    """One batch sets its running statistics, so that its activations do not vanish."""
    model = torchvision.models.get_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    model(torch.randn(4, 3, 224, 224))
    return model.eval()


def classifier(folder: Path, names: tuple[str, str], is_trained: bool, dynamo: bool) -> None:
    """`names` are timm's and torchvision's."""
    if is_trained:
        model = import_module("timm").create_model(names[0], pretrained=True).eval()
    else:
        model = untrained_classifier(names[1])
    shapes = (
        {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    )
    example = (torch.randn(2, 3, 224, 224),)
    torch.onnx.export(
        model, example, folder / "model.onnx", input_names=["x"], dynamo=dynamo, **shapes
    )
    for number, batch in enumerate([1, 3]):
        images = torch.randn(batch, 3, 224, 224)
        write_set(folder, number, [images], [model(images)])


class CachedStep(torch.nn.Module):  # type: ignore[misc]
    """Takes tokens and each layer's keys and values; gives the last logits and the longer cache."""

    def __init__(self, is_trained: bool) -> None:
        super().__init__()
        kind = transformers.GPT2LMHeadModel
        self.model = (
            kind.from_pretrained(GPT) if is_trained else kind(transformers.GPT2Config(n_layer=6))
        )

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(tokens, past_key_values=cache, logits_to_keep=1).logits
        return logits[:, 0], *(
            part for layer in cache.layers for part in (layer.keys, layer.values)
        )


def distilgpt2(folder: Path, is_trained: bool) -> None:
    """The one data set holds a prompt, and the logits of each token of a greedy search."""
    step = CachedStep(is_trained).eval()
    parts = range(2 * step.model.config.n_layer)
    torch.onnx.export(
        step,
        (torch.tensor([[1, 2, 3]]), [torch.zeros(1, 12, 5, 64) for _ in parts]),
        folder / "model.onnx",
        input_names=["tokens", *(f"past.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=({1: "new"}, [{2: "past"} for _ in parts]),
    )
    prompt = torch.randint(50000, (1, 10))
    if is_trained:
        tokenizer = transformers.AutoTokenizer.from_pretrained(GPT)
        prompt = tokenizer(PROMPT, return_tensors="pt").input_ids
    tokens = prompt
    logits = []
    for _ in range(GENERATED_TOKENS):
        logits.append(step.model(tokens, use_cache=False, logits_to_keep=1).logits[:, 0])
        tokens = torch.cat([tokens, logits[-1].argmax(-1, keepdim=True)], 1)
    write_set(folder, 0, [prompt], [torch.cat(logits)])


def operator_cases(folder: Path) -> None:
    for case in node.collect_testcases():
        ends = [*case.model.graph.input, *case.model.graph.output]
        if not all(end.type.HasField("tensor_type") for end in ends):
            continue
        (folder / case.name).mkdir()
        onnx.save(case.model, folder / case.name / "model.onnx")
        (folder / case.name / "tolerances.txt").write_text(f"{case.rtol} {case.atol}\n")
        for number, (inputs, outputs) in enumerate(case.data_sets):
            write_set(folder / case.name, number, inputs, outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--untrained", action="store_true", help="with no network: random weights, and no Silero"
    )
    arguments = parser.parse_args()
    is_trained = not arguments.untrained
    resnet = partial(classifier, names=("resnet18.a1_in1k", "resnet18"), is_trained=is_trained)
    mobilenet = ("mobilenetv2_100.ra_in1k", "mobilenet_v2")
    writers: dict[str, Callable[[Path], None]] = {
        "minilm": partial(minilm, is_trained=is_trained),
        "resnet18_dynamo": partial(resnet, dynamo=True),
        "resnet18_torchscript": partial(resnet, dynamo=False),
        "mobilenetv2": partial(classifier, names=mobilenet, is_trained=is_trained, dynamo=True),
        "distilgpt2": partial(distilgpt2, is_trained=is_trained),
    }
    if is_trained:
        writers["operator_cases"] = operator_cases
        writers["silero"] = partial(silero, name="silero_vad_16k_op15")
        writers["silero_two_rates"] = partial(silero, name="silero_vad")
    for name, write in writers.items():
        if (arguments.folder / name).exists():
            continue
        draft = arguments.folder / f"{name}.partial"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        torch.manual_seed(0)
        with torch.no_grad():
            write(draft)
        draft.rename(arguments.folder / name)


if __name__ == "__main__":
    main()
