"""What usage costs at the site's prices."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from archiver.config.settings import UsageSettings
from archiver.questions.usage.selection import Use

GPU_MODEL = "GpuModel"


@dataclass
class GpuPrice:
    model: str | None  # None if the model is unknown, or all models cost the same
    gpu_hours: float
    price: float | None  # None if the site has set none, so that the cost lacks these hours


@dataclass
class Prices:
    """The prices that an answer's cost is made of."""

    core_hour: float | None
    gpus: list[GpuPrice]


def has_prices(settings: UsageSettings) -> bool:
    return settings.core_hour_price is not None or settings.gpu_hour_price is not None


def needs_models(settings: UsageSettings, uses: Iterable[Use]) -> bool:
    return isinstance(settings.gpu_hour_price, dict) and any(use.amounts["GpuHr"] for use in uses)


def cost_of(settings: UsageSettings, uses: Iterable[Use]) -> float:
    def cost(use: Use) -> float:
        of_gpus = use.amounts["GpuHr"] * (settings.gpu_price(_model(settings, use)) or 0)
        return use.amounts["CoreHr"] * (settings.core_hour_price or 0) + of_gpus

    return round(sum(map(cost, uses), 0.0), 6)


def prices_of(settings: UsageSettings, uses: Iterable[Use]) -> Prices:
    hours: Counter[str | None] = Counter()
    for use in uses:
        hours.update({_model(settings, use): use.amounts["GpuHr"]})
    gpus = [GpuPrice(model, round(held, 6), settings.gpu_price(model)) for model, held in (+hours).most_common()]
    return Prices(settings.core_hour_price, gpus)


def _model(settings: UsageSettings, use: Use) -> str | None:
    model = use.values.get(GPU_MODEL) if isinstance(settings.gpu_hour_price, dict) else None
    return None if model is None else str(model)
