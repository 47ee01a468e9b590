"""Each transform against torchvision or Pillow."""

import colorsys
import pickle

import numpy as np
import pytest
import torch
import torchvision.transforms as theirs
from PIL import Image

import pyconv
from pyconv.vision import transforms as ours
from pyconv.vision.transforms.images import Images

NOISE = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
PICTURE = Image.fromarray(NOISE // 2 + 64).resize((47, 34), Image.BICUBIC)


def evaluate(code, library, x):
    modes = {mode.name: mode for mode in library.InterpolationMode}
    return eval(code, {"T": library, "F": library.functional, "x": x, **modes})


# The call, and by how many levels of a byte a PIL image may differ: Pillow rounds between its two passes, cuts
# off where we round, and turns a hue through HSV in bytes.
CALLS = {
    "F.crop(x, 3, 5, 20, 11)": 0,
    "F.crop(x, -3, 40, 50, 11)": 0,
    "T.CenterCrop(21)(x)": 0,
    "T.CenterCrop((39, 52))(x)": 0,
    "F.five_crop(x, (5, 8))[3]": 0,
    "F.hflip(x)": 0,
    "T.RandomVerticalFlip(1)(x)": 0,
    "T.Pad((1, 2, 3, 4), 1)(x)": 0,
    "T.Pad((2, 5), padding_mode='edge')(x)": 0,
    "T.Pad(3, padding_mode='reflect')(x)": 0,
    "T.Pad(3, padding_mode='symmetric')(x)": 0,
    "T.Resize(15)(x)": 1,
    "T.Resize(50, max_size=60)(x)": 1,
    "T.Resize((70, 20), BICUBIC)(x)": 1,
    "T.Resize((13, 20), antialias=False)(x)": 1,
    "T.Resize((13, 61), NEAREST)(x)": 0,
    "T.Resize((13, 61), NEAREST_EXACT)(x)": 0,
    "F.resized_crop(x, 2, 3, 20, 30, (16, 16))": 1,
    "F.rotate(x, 31)": 0,
    "F.rotate(x, -77, BILINEAR, expand=True)": 1,
    "F.rotate(x, 12, center=[5, 9])": 0,
    "F.affine(x, 21, [3, -2], 1.2, [10, -7])": 0,
    "F.affine(x, -100, [1, 0], 0.7, 15, BILINEAR)": 1,
    "F.adjust_brightness(x, 1.5)": 1,
    "F.adjust_contrast(x, 0.4)": 1,
    "F.adjust_saturation(x, 1.8)": 1,
    "F.adjust_hue(x, -0.2)": 7,
    "T.Grayscale()(x)": 0,
    "T.Grayscale(3)(x)": 0,
    "T.RandomGrayscale(1)(x)": 0,
    "T.ColorJitter(contrast=(1.3, 1.3))(x)": 1,
    "T.RandomAffine((20, 20), scale=(0.9, 0.9), shear=(5, 5, 9, 9))(x)": 0,
}
PIL_ONLY = {
    **{f"T.Resize((13, 61), {mode})(x)": 1 for mode in ("BOX", "HAMMING", "LANCZOS", "3")},
    "F.rotate(x, 40, BICUBIC, fill=9)": 1,
    "F.rotate(x, 90, expand=True)": 0,
}


@pytest.mark.filterwarnings("ignore:Anti-alias")
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("code", {**CALLS, **PIL_ONLY})
def test_pil_images(code, mode):
    actual, expected = (evaluate(code, library, PICTURE.convert(mode)) for library in (ours, theirs))
    assert (actual.mode, actual.size) == (expected.mode, expected.size)
    wrong = np.abs(np.asarray(actual, int) - np.asarray(expected, int)) > {**CALLS, **PIL_ONLY}[code]
    turns = "rotate" in code or "ffine" in code  # Pillow picks the nearest pixel in fixed point, so ties differ
    assert wrong.mean() <= (0.003 if turns else 0)


@pytest.mark.parametrize("code", [*CALLS, "T.Normalize((0.1, 0.2, 0.3), 2)(x)", "F.erase(x, 1, 2, 3, 4, 0.5)"])
def test_tensors(code, device):
    x = theirs.ToTensor()(PICTURE)
    x = torch.stack([x, x.flip(0, 2)])
    actual = evaluate(code, ours, pyconv.tensor(x.numpy(), device=device)).cpu()
    np.testing.assert_allclose(actual.numpy(), evaluate(code, theirs, x), atol=1e-5)


@pytest.mark.parametrize("code", ["T.Resize(9)(x)", "T.CenterCrop((7, 16))(x)", "F.hflip(x)", "F.normalize(x, 1, 2)"])
def test_gradients(code):
    results = []
    for library, framework in ((ours, pyconv), (theirs, torch)):
        x = framework.tensor(NOISE.transpose(2, 0, 1).repeat(2, 1) / 255, requires_grad=True)
        (evaluate(code, library, x) ** 2).sum().backward()
        results.append(x.grad.numpy())
    np.testing.assert_allclose(*results, atol=1e-9)


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA", "CMYK", "I", "F"])
def test_every_mode_converts_and_moves(mode):
    image = PICTURE.convert(mode)
    np.testing.assert_array_equal(ours.ToTensor()(image).numpy(), theirs.ToTensor()(image), strict=False)
    for code in ("F.hflip(x)", "T.Resize((13, 61), NEAREST)(x)", "T.Grayscale()(x)"):
        actual, expected = (evaluate(code, library, image) for library in (ours, theirs))
        assert actual.mode == expected.mode
        np.testing.assert_array_equal(actual.convert("RGB"), expected.convert("RGB"))


def test_invisible_colours_do_not_bleed():
    image = Image.fromarray(np.uint8([[(255, 0, 0, 0), (0, 0, 200, 255)]]))
    assert ours.Resize((1, 1))(image).getpixel((0, 0)) == (0, 0, 200, 128)


def test_conversions():
    tensor = ours.ToTensor()(NOISE)
    np.testing.assert_array_equal(ours.ToPILImage()(tensor), theirs.ToPILImage()(theirs.ToTensor()(NOISE)))
    np.testing.assert_array_equal(ours.ToPILImage()(NOISE[..., 0]), NOISE[..., 0])
    np.testing.assert_array_equal(ours.ConvertImageDtype(pyconv.uint8)(tensor).numpy(), NOISE.transpose(2, 0, 1))
    newer = ours.Compose([ours.ToImage(), ours.ToDtype(pyconv.float32, scale=True)])
    np.testing.assert_array_equal(newer(Image.fromarray(NOISE)).numpy(), tensor.numpy())
    assert ours.Normalize(0.5, 0.5, inplace=True)(tensor) is tensor
    assert tensor.min() < 0


def test_hsv():
    rgb = ours.ToTensor()(NOISE)
    hsv = ours.RGBToHSV()(rgb)
    expected = [[colorsys.rgb_to_hsv(*pixel) for pixel in row] for row in NOISE / 255]
    np.testing.assert_allclose(hsv.permute(1, 2, 0).numpy(), expected, atol=1e-6)
    np.testing.assert_allclose(ours.HSVToRGB()(hsv).numpy(), rgb.numpy(), atol=1e-6)
    converted = ours.RGBToHSV()(PICTURE)
    assert converted.mode == "HSV"
    np.testing.assert_allclose(np.asarray(converted, int), np.asarray(PICTURE.convert("HSV"), int), atol=1)
    np.testing.assert_allclose(np.asarray(ours.HSVToRGB()(converted), int), converted.convert("RGB"), atol=1)


def copies(transform, count=600):
    """What a loader makes of `count` copies of one image."""
    batch = Images(NOISE[None].repeat(count, 0), "tensor", independent=True, rng=np.random.default_rng(0))
    return transform._run(batch).pixels


def test_random_crop_reaches_every_place():
    padded = np.pad(NOISE, [(1,), (2,), (0,)])
    places = {padded[top:, left:][:9, :12].tobytes() for top in range(3) for left in range(5)}
    assert {image.tobytes() for image in copies(ours.RandomCrop((9, 12), padding=(2, 1)))} == places
    assert ours.RandomCrop(20, pad_if_needed=True)(Image.fromarray(NOISE)).size == (20, 20)


@pytest.mark.parametrize(
    "transform",
    [
        ours.RandomHorizontalFlip(0.3),
        ours.RandomVerticalFlip(0.3),
        ours.RandomGrayscale(0.3),
        ours.RandomErasing(0.3, value=(1, 2, 3)),
        ours.RandomApply([ours.ColorJitter(0.9, 0.9, 0.9, 0.5), ours.RandomRotation(90)], 0.3),
    ],
    ids=repr,
)
def test_each_image_of_a_loader_draws_for_itself(transform):
    changed = (copies(pickle.loads(pickle.dumps(transform))) != NOISE).any((1, 2, 3))
    assert abs(changed.mean() - 0.3) < 0.06  # three standard deviations


def test_random_parameters_are_spread_as_in_torchvision():
    pyconv.manual_seed(0), torch.manual_seed(0)
    for code in (
        "T.RandomResizedCrop.get_params(x, (0.08, 1), (0.75, 1.33))",
        "T.RandomResizedCrop.get_params(x, (0.99, 1), (3, 4))",
        "T.RandomAffine.get_params((-9, 30), (0.1, 0.3), (0.5, 2), (1, 2, 5, 9), x.size)",
    ):
        actual, expected = (
            np.array([np.hstack(evaluate(code, library, PICTURE)) for _ in range(200)]) for library in (ours, theirs)
        )
        assert (abs(actual.mean(0) - expected.mean(0)) <= 0.4 * expected.std(0)).all()  # four standard errors
        np.testing.assert_allclose(actual.std(0), expected.std(0), rtol=0.25)


@pytest.mark.parametrize(
    "fill_mode, row", [("constant", [9, 9, 1]), ("nearest", [1, 1, 1]), ("reflect", [2, 1, 1]), ("wrap", [2, 3, 1])]
)
def test_fill_modes(fill_mode, row):
    shifted = ours.functional.affine(pyconv.tensor([[[1, 2, 3]]]), 0, (2, 0), 1, 0, fill=9, fill_mode=fill_mode)
    assert shifted.tolist() == [[row]]


@pytest.mark.parametrize(
    "code, error, message",
    [
        ("T.Normalize(0, 1)(x)", TypeError, "put ToTensor"),
        ("T.Normalize((0, 0), 1)(F.to_tensor(x))", ValueError, "3 channels"),
        ("T.Normalize(0, 0)(F.to_tensor(x))", ValueError, "zero"),
        ("T.Normalize(0, 1)(F.pil_to_tensor(x))", TypeError, "floating"),
        ("F.to_tensor(F.to_tensor(x))", TypeError, "got a tensor"),
        ("T.RandomCrop(99)(x)", ValueError, "34x47"),
        ("T.Resize(0)", ValueError, "positive"),
        ("T.Pad(1, padding_mode='odd')(x)", ValueError, "padding_mode"),
        ("T.Pad(1, (1, 2))(x)", ValueError, "fill"),
        ("T.ColorJitter(hue=0.6)", ValueError, "hue"),
        ("F.rotate(F.to_tensor(x).requires_grad_(), 3)", NotImplementedError, "no gradient"),
    ],
)
def test_refusals(code, error, message):
    with pytest.raises(error, match=message):
        evaluate(code, ours, PICTURE)
