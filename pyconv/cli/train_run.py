"""One run of `pyconv train`, from the folder to the files that it leaves."""

from __future__ import annotations

import argparse
import dataclasses
import json
import shlex
from pathlib import Path
from typing import Any

import pyconv
from pyconv import keras, metrics
from pyconv._files import atomic_write
from pyconv._optional import require
from pyconv.cli.pictures import Pictures, find_pictures, load
from pyconv.cli.recipe import Recipe, build, choose
from pyconv.keras import ranks

_OPTIONS = *(field.name for field in dataclasses.fields(Recipe)), "seed", "skip_broken"
_SETTINGS, _BACKUP, _MODEL = "settings.json", "backup.pt", "model.h5"


def train(args: argparse.Namespace) -> None:
    for module in ("h5py", "matplotlib", "sklearn"):  # now, and not when the training is done
        require(module, "keras")
    out: Path = args.out or Path("runs", args.folder.resolve().name)
    if args.folder.resolve() in (out.resolve(), *out.resolve().parents):
        raise ValueError(f"{out} lies in the folder of pictures, where it would count as a class; pass --out")
    settings, has_backup = ranks.from_leader("pyconv train", lambda: (_settings(args, out), (out / _BACKUP).exists()))
    if args.resume and not has_backup and settings.get("finished"):
        ranks.say(f"The run in {out} is finished already.")
        return

    pictures = find_pictures(args.folder, settings["seed"], settings["skip_broken"])
    fingerprint = pictures.fingerprint(args.folder)
    if settings.setdefault("files", fingerprint) != fingerprint:
        raise ValueError(f"the pictures have changed since the run in {out} began; start anew with --overwrite")
    recipe = choose(pictures, settings)
    if ranks.leads():
        _announce(pictures, recipe)
    pyconv.manual_seed(settings["seed"])
    network, augmented = build(recipe, pictures)
    train, validation, test = (load(files, recipe.size) if files else None for files in pictures[1:])

    settings |= dataclasses.asdict(recipe)
    ranks.from_leader("the start of the run", lambda: _begin(out, settings, args.resume))
    stopping = keras.callbacks.EarlyStopping(min_delta=1e-3, patience=recipe.patience, restore_best_weights=True)
    backup = keras.callbacks.BackupAndRestore(out, delete_checkpoint=False)
    history = augmented.fit(
        train,
        batch_size=recipe.batch_size,
        epochs=recipe.epochs,
        validation_data=validation,
        callbacks=[stopping, backup],
    )
    if stopping.best is None:
        raise ValueError("the loss was never finite, so there is no model to keep")
    if not ranks.leads():
        return
    network.save(out / _MODEL)
    history.plot(out / "curves.png")
    print(f"{'Stopped early. ' * bool(stopping.stopped_epoch)}Kept the weights of epoch {stopping.best_epoch + 1}.")
    _report(network, pictures, validation if test is None else test, recipe, out)
    _write(out / _SETTINGS, json.dumps(settings | {"finished": True}, indent=2))
    backup.path.unlink()
    print(f"Wrote {_MODEL}, curves.png, confusion.png and report.txt in {out}")
    print(f"Next: pyconv predict {shlex.quote(str(out / _MODEL))} IMAGE...")


def _begin(out: Path, settings: dict[str, Any], resumes: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    if not resumes:
        (out / _BACKUP).unlink(missing_ok=True)
    _write(out / _SETTINGS, json.dumps(settings, indent=2))


def _settings(args: argparse.Namespace, out: Path) -> dict[str, Any]:
    """The options that the user gave: now, or when the run that is resumed began."""
    given = {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}
    if not args.resume:
        if not args.overwrite and any((out / name).exists() for name in (_BACKUP, _MODEL)):
            raise FileExistsError(f"{out} holds an earlier run; pass --resume, --overwrite, or another --out")
        return {"seed": 0, "skip_broken": False} | given
    try:
        saved: dict[str, Any] = json.loads((out / _SETTINGS).read_bytes())
        changed = [name for name in _OPTIONS if saved[name] != given.get(name, saved[name])]
    except FileNotFoundError:
        raise FileNotFoundError(f"there is no run to resume in {out}; leave out --resume") from None
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{out / _SETTINGS} is damaged ({error!r}); start anew with --overwrite") from None
    if changed:
        raise ValueError(f"the run in {out} began with --{changed[0].replace('_', '-')} {saved[changed[0]]}")
    return saved


def _announce(pictures: Pictures, recipe: Recipe) -> None:
    classes = ", ".join(map(repr, pictures.classes[:10])) + ", ..." * (len(pictures.classes) > 10)
    parts = zip(("to train", "to validate", "to test"), pictures[1:], strict=True)
    print(f"{len(pictures.classes)} classes: {classes}")
    print("Images:", ", ".join(f"{len(files):,} {use}" for use, files in parts if files))
    model = "ResNet-18, pretrained on ImageNet" if recipe.model == "resnet18" else "a small network, from scratch"
    print(
        f"Model: {model}, at {recipe.size}x{recipe.size}, {'with' if recipe.flip else 'without'} mirroring", flush=True
    )


def _report(network: Any, pictures: Pictures, dataset: Any, recipe: Recipe, out: Path) -> None:
    labels = [label for _, label in pictures.test or pictures.validation]
    scores = network.predict(dataset, batch_size=recipe.batch_size, verbose=0)
    metrics.plot_confusion_matrix(labels, scores, pictures.classes, out / "confusion.png")
    _write(out / "report.txt", metrics.classification_report(labels, scores, pictures.classes))
    part = "Test" if pictures.test else "Validation"
    print(f"{part} accuracy: {metrics.accuracy(labels, scores):.1%} of {len(labels):,} images")


def _write(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))
