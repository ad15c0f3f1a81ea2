import pytest

import pnp
from denoisers.noise2self.gated import GatedFilters
from denoisers.noise2self.paper import MaskedDnCNN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pixelsize = 0.1", "no setting 'pixelsize'; did you mean 'pixel_size'"),
        ("source_to_axis = -3", "source_to_axis = -3: Input should be greater than 0"),
        ("pixel_size = nan", "pixel_size = nan"),
        ("axes = 'view,view'", "axes = 'view,view': name view and column"),
        ("format_version = 2", "format_version is 2"),
        ("angles = 0:180", "not UTF-8 TOML.*line 1"),
    ],
)
def test_a_bad_config_names_the_file_and_the_key(tmp_path, content, message):
    (tmp_path / "run.toml").write_text(content)
    with pytest.raises(ValueError, match=rf"run\.toml: .*{message}"):
        pnp.Config.load(tmp_path / "run.toml")


def test_flags_override_a_file_saved_on_windows(tmp_path):
    (tmp_path / "run.toml").write_bytes(b"\xef\xbb\xbfformat_version = 1\r\npixel_size = 0.1\r\nangles = '0:180'\r\n")
    assert pnp.Config.load(tmp_path / "run.toml", pixel_size="0.2") == pnp.Config(pixel_size=0.2, angles="0:180")


def test_values_are_taken_as_people_type_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    typed = pnp.Config(
        method="PGD", signal="Dark_Field", denoiser="INSIDEnet", post="U-Net", device="CPU", flats="~/Flat_A.tif"
    )
    plain = {"method": "pgd", "signal": "dark-field", "denoiser": "insidenet", "post": "unet", "device": "cpu"}
    assert typed == pnp.Config(**plain, flats=tmp_path / "Flat_A.tif")
    assert typed.flats == f"{tmp_path}/Flat_A.tif"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pixel_size": "50um"}, "'50um': .*without a unit, in mm"),
        ({"strength": "0,5"}, "'0,5': write a number with a decimal point"),
        ({"device": "gpu"}, "choose auto, cpu, cuda or cuda:N"),
    ],
)
def test_a_value_that_is_in_doubt_is_refused_with_the_way_out(given, message):
    with pytest.raises(ValueError, match=message):
        pnp.Config.load(**given)


@pytest.mark.parametrize("name", ["batch", "learning_rate", "momentum", "channels", "blocks"])
def test_the_help_has_the_defaults_of_noise2self(name):
    gated, paper = (getattr(method.default, name) for method in (GatedFilters, MaskedDnCNN))
    assert f"By default {gated:g}, or {paper:g} for" in pnp.Config.model_fields[f"noise2self_{name}"].description
