"""Build COMET checkpoints with the upstream package, and score with it. It needs an environment of its own.

    .venv-comet/bin/python -m tests.scorers.comet_oracle FOLDER

FOLDER holds `real.json`, a list of (source, translation, reference), and receives the models and `scores.json`.
"""

import json
import sys
from pathlib import Path

import bert_score
import comet
import pytorch_lightning as lightning
import yaml
from huggingface_hub import hf_hub_download

from tests.scorers import tiny


def saved(folder, kind, encoder):
    stored, listed = tiny.comet_settings(kind, encoder)
    pretrained = isinstance(encoder, str)
    model = comet.models.str2model[stored.pop("class_identifier")](
        **stored, load_pretrained_weights=pretrained
    )
    trainer = lightning.Trainer(accelerator="cpu", logger=False, default_root_dir=folder)
    trainer.strategy.connect(tiny.reseed(model, spared="encoder." if pretrained else ()))
    trainer.save_checkpoint(folder / "checkpoints" / "model.ckpt")
    (folder / "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams) | listed))
    return comet.load_from_checkpoint(folder / "checkpoints" / "model.ckpt")


def scores(model, samples, keys=("src", "mt", "ref")):
    rows = [
        {key: text for key, text in zip(("src", "mt", "ref"), row, strict=True) if key in keys}
        for row in samples
    ]
    return model.predict(rows, gpus=0, progress_bar=False).scores


def with_real_tokenizer(folder, xl):
    tiny.write_encoder(folder, xl, vocab_size=250_002, max_position_embeddings=514)
    (folder / "tokenizer.json").write_bytes(
        Path(hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json")).read_bytes()
    )
    (folder / "tokenizer_config.json").unlink()
    return folder


def main(folder):
    real, found = json.loads((folder / "real.json").read_text()), {}
    encoders = {xl: tiny.write_encoder(folder / f"encoder-{xl}", xl) for xl in (False, True)}
    for kind in tiny.COMETS:
        model = saved(folder / kind, kind, encoders["xl" in kind])
        found[kind] = scores(model, tiny.SAMPLES)
        if kind == "unite":
            found["unite without references"] = scores(model, tiny.SAMPLES, ("src", "mt"))
            found["unite without sources"] = scores(model, tiny.SAMPLES, ("mt", "ref"))
    on_real = {
        "da": "FacebookAI/xlm-roberta-base",
        "kiwi-xl": with_real_tokenizer(folder / "encoder-real-xl", xl=True),
    }
    for kind, encoder in on_real.items():
        found[f"real-{kind}"] = scores(saved(folder / f"real-{kind}", kind, encoder), real)
    _, outputs, references = zip(*real, strict=True)
    f1 = bert_score.score(
        list(outputs), list(references), model_type="FacebookAI/roberta-base", num_layers=10, batch_size=2
    )[2]
    (folder / "scores.json").write_text(json.dumps(found | {"bertscore": f1.tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
