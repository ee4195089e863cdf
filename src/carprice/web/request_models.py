"""The request models of the forms and the API."""

from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from carprice.config.import_options import parse_market_code
from carprice.core.errors import CarpriceError
from carprice.ingest.cleaning.lease_columns import MAX_LEASE_MONTHS, LeaseTerms
from carprice.ingest.readers.classifieds.queries import ungroup_digits
from carprice.services.depreciation import MAX_MODEL_COUNT
from carprice.services.valuation_input import CarFields, parse_car_text

MAX_CAR_COUNT = 1000
MAX_EXTRA_COUNT = 100

# PostgreSQL rejects NUL characters.
Text = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]
MarketCode = Annotated[
    Annotated[Text, AfterValidator(parse_market_code)] | None,
    Field(description="An ISO country code. It may be left out where the store has one market."),
]
Year = Annotated[int, Field(ge=1880, le=2200)]
ListingId = Annotated[int, Field(ge=0, lt=2**63)]
YearlyDistance = Annotated[
    Text | None, Field(description="Such as 20000 or 10k miles. Default: 15,000 km or 12,000 mi.")
]
Months = Annotated[int | None, Field(ge=0, le=MAX_LEASE_MONTHS, description="Adds the residual value this far ahead.")]
Drift = Annotated[float, Field(description="The yearly change of the market that residual values assume, in percent.")]


class StrictModel(BaseModel):
    """Rejects unknown fields, since ignoring a misspelled one would value a different car."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_fields(cls, data: Any) -> Any:
        return {name: value for name, value in data.items() if value != ""} if isinstance(data, dict) else data


class MarketQuery(StrictModel):
    market: MarketCode = None


class Car(MarketQuery):
    """A car in words, in fields, or both; a field wins over the words. Each is cleaned as an imported cell is."""

    car: Text | None = Field(None, description="Such as: 2016 Toyota Camry LE, 40,000 miles")
    make: Text | None = None
    model: Text | None = None
    trim: Text | None = None
    year: Text | None = Field(None, description="A year, or the date of first registration.")
    odometer: Text | None = Field(None, description="With a unit, or else in the market's.")
    price: Text | None = Field(None, description="Adds a deal rating.")
    price_kind: Literal["asking", "sold", "auction"] | None = None
    fuel: Text | None = None
    transmission: Text | None = None
    body: Text | None = None
    condition: Text | None = Field(None, description="Such as new, used, damaged or salvage title.")
    drivetrain: Text | None = None
    equipment: Text | None = Field(None, description="Such as: leather, sunroof, navigation")
    engine: Text | None = None
    power: Text | None = None
    owners: Text | None = None
    seller_type: Text | None = None
    region: Text | None = None
    city: Text | None = None
    vin: Text | None = None
    url: Text | None = Field(None, description="Never fetched. It identifies a stored listing.")
    seen_at: date | None = Field(None, description="The day to value it on. Default: the market's newest.")
    months: Months = None
    lease_end: date | None = Field(None, description="Adds the residual value on this day.")
    yearly_distance: YearlyDistance = None

    def to_fields(self) -> CarFields:
        present = {name: value for name, value in vars(self).items() if value is not None and name in CAR_FIELD_NAMES}
        renamed = {"months_left" if name == "months" else name: str(value) for name, value in present.items()}
        renamed |= {name: ungroup_digits(renamed[name]) for name in ("odometer", "price") if name in renamed}
        if "months" not in present and "lease_end" not in present:
            renamed.pop("yearly_distance", None)
        return (parse_car_text(self.car) if self.car else {}) | renamed


CAR_FIELD_NAMES = Car.model_fields.keys() - {"car"}


class DetailedCar(Car):
    extras: dict[Text, Text] = Field(
        {}, max_length=MAX_EXTRA_COUNT, description="As in `listings.extras`, such as colour."
    )

    def to_fields(self) -> CarFields:
        return {**self.extras, **super().to_fields()}


class CarQuery(Car):
    drift: Drift = 0


class ValueRequest(DetailedCar):
    drift: Drift = 0


class BatchRequest(MarketQuery):
    cars: list[DetailedCar] = Field(min_length=1, max_length=MAX_CAR_COUNT)
    drift: Drift = 0

    @model_validator(mode="after")
    def _limit_extra_count(self) -> "BatchRequest":
        if len({name for car in self.cars for name in car.extras}) > MAX_EXTRA_COUNT:
            raise CarpriceError(f"The cars of one request may have at most {MAX_EXTRA_COUNT} different extras.")
        return self


class ModelQuery(MarketQuery):
    make: Text
    model: Text
    year: Year | None = None


class DepreciationQuery(MarketQuery):
    model: list[Text] = Field(
        [], max_length=MAX_MODEL_COUNT, description="Such as: Toyota Camry. Repeat it to compare."
    )
    months: Months = None
    yearly_distance: YearlyDistance = None
    drift: Drift = 0
    level: float = Field(90, description="The confidence level of the intervals, in percent.")

    @property
    def names(self) -> list[str]:
        return [name for name in self.model if name]

    @property
    def terms(self) -> LeaseTerms:
        return LeaseTerms(self.months, self.yearly_distance, self.drift)
