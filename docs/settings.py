"""Rewrite the tables of configuration.md from the settings' classes: `make docs`. A test checks that they agree."""

from pathlib import Path

from pnp.config import Config
from pnp.config.denoising import DenoisingOptions
from pnp.config.options import Options
from pnp.config.simulation import Simulation
from pnp.config.training import Training

PAGE = Path(__file__).with_name("configuration.md")
MARK = "<!-- `make docs` writes what follows. -->"
MODELS: dict[str, type[Options]] = {
    "`pnp reconstruct`, `batch`, `compare` and `info`; `pnp.Config`": Config,
    "`pnp denoise` and `explain`": DenoisingOptions,
    "`pnp simulate`; `pnp.Simulation`": Simulation,
    "`pnp train`; `pnp.Training`": Training,
}
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def row(model: type[Options], name: str) -> str:
    field = model.model_fields[name]
    value = ", ".join(model.choices(name)) or field.title or ("true, false" if model.is_switch(name) else "VALUE")
    bounds = [
        f"{sign} {getattr(rule, key):.10g}"
        for key, sign in BOUNDS.items()
        for rule in field.metadata
        if hasattr(rule, key)
    ]
    cells = [f"`{name}`", ", ".join([value, *bounds]), model.default_text(name), str(field.description)]
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def page() -> str:
    blocks, written = [PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK], set()
    for heading, model in MODELS.items():
        blocks.append(f"## {heading}")
        for title, names in model.sections().items():
            rows = ["| Setting | Value | Default | Meaning |", "|---|---|---|---|", *(row(model, n) for n in names)]
            shared = f"`pnp denoise` also takes {', '.join(f'`{name}`' for name in names)}, as above."
            blocks += [shared] if title in written else [f"### {title}", "\n".join(rows)]
            written.add(title)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
