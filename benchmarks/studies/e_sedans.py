"""Study E: one elastic net per sedan model, compared with the published figures and carprice's depreciation curves."""

from datetime import date

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.studies.common import parse_arguments, print_header, print_row, read_cars
from carprice.pricing.depreciation import fit_curve
from carprice.pricing.depreciation.curve import compute_ages
from carprice.pricing.evaluation.baselines import build_baseline_pipeline
from carprice.pricing.evaluation.cross_validation import EvaluationSample

FILE_NAME = "us_midsize_sedans_2019.csv"
KM_PER_MILE = 1.609344
STUDY_DATE = date(2019, 7, 1)
INTERVAL_LEVEL = 0.95
BOUND_LABELS = {
    "mean_low": "confidence, low",
    "mean_high": "confidence, high",
    "low": "prediction, low",
    "high": "prediction, high",
}
# For a 2016 car at 40,000 miles, by model and trim, in the order of BOUND_LABELS.
PUBLISHED_BOUNDS = {
    ("Camry", "LE"): (15_490, 15_690, 11_990, 19_190),
    ("Sonata", None): (13_318, 13_558, 10_038, 16_838),
}
PUBLISHED_LOSSES = {("Camry", "doubling of distance"): 770, ("Sonata", "year"): 800, ("Altima", "year"): 800}


class StudyModel:
    """price = a0 + a1 log2(miles) + a2 (2019 - year) + a term per trim, refitted without influential rows."""

    def __init__(self, cars: pd.DataFrame) -> None:
        self.cars = cars
        leverages, residuals = self._fit(cars)
        cooks_distances = residuals**2 * leverages / (self.rank * self.variance * (1 - leverages).clip(1e-9) ** 2)
        self._fit(cars[cooks_distances <= 4 / len(cars)])

    def _fit(self, cars: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Fit the elastic net, and return the leverages and the residuals, both of shape (n_rows,)."""
        self.estimator = build_baseline_pipeline("Elastic net", log_price=False)
        self.estimator.set_params(regressor__elasticnet__max_iter=20_000)
        self.estimator.fit(self._build_features(cars), cars["price"])
        design_matrix = self._build_design_matrix(cars)
        residuals = cars["price"].to_numpy() - self.predict(cars)
        self.inverse_gram_matrix = np.linalg.pinv(design_matrix.T @ design_matrix, 1e-10)
        self.rank = np.linalg.matrix_rank(design_matrix)
        self.degrees_of_freedom = len(cars) - self.rank
        self.variance = residuals @ residuals / self.degrees_of_freedom
        return self._compute_leverages(design_matrix), residuals

    def predict(self, cars: pd.DataFrame) -> np.ndarray:
        return self.estimator.predict(self._build_features(cars))

    def predict_intervals(self, cars: pd.DataFrame) -> pd.DataFrame:
        """Return values with least-squares intervals, which apply because the penalty is very small."""
        values = self.predict(cars)
        leverages = self._compute_leverages(self._build_design_matrix(cars))
        scale = stats.t.ppf((1 + INTERVAL_LEVEL) / 2, self.degrees_of_freedom) * self.variance**0.5
        confidence_margins = scale * leverages**0.5
        prediction_margins = scale * (1 + leverages) ** 0.5
        return pd.DataFrame(
            {
                "value": values,
                "mean_low": values - confidence_margins,
                "mean_high": values + confidence_margins,
                "low": values - prediction_margins,
                "high": values + prediction_margins,
            }
        )

    def estimate_losses(self) -> dict[str, float]:
        """Return the loss in dollars per year and per doubling of the odometer, which is the same for every car."""
        car = self.cars.head(1)
        variants = {"year": car.assign(year=car["year"] - 1), "doubling of distance": car.assign(km=car["km"] * 2)}
        return {name: (self.predict(car) - self.predict(variant))[0] for name, variant in variants.items()}

    def _build_features(self, cars: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "log2_miles": np.log2(cars["km"] / KM_PER_MILE),
                "age": STUDY_DATE.year - cars["year"].astype(float),
                "trim": cars["trim"].fillna(""),
            }
        )

    def _build_design_matrix(self, cars: pd.DataFrame) -> np.ndarray:
        # It needs no intercept column, because the one-hot trim columns sum to 1.
        matrix = self.estimator.regressor_[0].transform(self._build_features(cars))
        return matrix.toarray() if hasattr(matrix, "toarray") else matrix

    def _compute_leverages(self, design_matrix: np.ndarray) -> np.ndarray:
        """Return the leverages, shape (n_rows,), of `design_matrix`, shape (n_rows, n_features)."""
        return ((design_matrix @ self.inverse_gram_matrix) * design_matrix).sum(axis=1)


def format_name(model: str, trim: str | None) -> str:
    return f"{model} {trim}" if trim else model


def print_comparison(label: str, published: float, *estimates: float) -> None:
    cells = [f"{estimate:,.0f} ({estimate / published - 1:+.1%})" for estimate in estimates]
    print_row(label, f"{published:,}", *cells)


def compare_with_published(cars_by_model: dict[str, pd.DataFrame]) -> None:
    print_header("In dollars, for a 2016 car at 40,000 miles", "Figure", "Published", "Its method, rerun", "carprice")
    odometer_km = 40_000 * KM_PER_MILE
    for (model, trim), published_bounds in PUBLISHED_BOUNDS.items():
        cars = cars_by_model[model]
        # The study's equation needs a trim. Where the study names none, use the most frequent one.
        query = pd.DataFrame({"year": [2016], "km": odometer_km, "trim": trim or cars["trim"].mode()[0]})
        study_result = StudyModel(cars).predict_intervals(query).iloc[0]
        curve = fit_curve(cars, STUDY_DATE)
        curve_result = curve.predict(curve.compute_age(2016), odometer_km, trim, INTERVAL_LEVEL).iloc[0]
        name = format_name(model, trim)
        published_value = sum(published_bounds[:2]) // 2
        print_comparison(f"{name}: value", published_value, study_result["value"], curve_result["value"])
        for (bound, label), published in zip(BOUND_LABELS.items(), published_bounds, strict=True):
            print_comparison(f"{name}: {label}", published, study_result[bound], curve_result[bound])
    for (model, unit), published in PUBLISHED_LOSSES.items():
        study_losses = StudyModel(cars_by_model[model]).estimate_losses()
        curve_losses = fit_curve(cars_by_model[model], STUDY_DATE).estimate_losses().set_index("per")["amount"]
        print_comparison(f"{model}: loss per {unit}", published, study_losses[unit], curve_losses[unit])


def print_sample_means(cars_by_model: dict[str, pd.DataFrame]) -> None:
    """Print the mean prices of ads near the published query, as a reference that depends on neither method."""
    print_header("Ads of 2016 cars at 30,000 to 50,000 miles", "Car", "Ads", "Mean miles", "Mean price")
    for model, trim in ("Camry", "LE"), ("Camry", "LE I4"), ("Sonata", None):
        cars = cars_by_model[model].query("year == 2016 and 30_000 <= miles < 50_000")
        if trim:
            cars = cars[cars["trim"] == trim]
        print_row(format_name(model, trim), len(cars), f"{cars['miles'].mean():,.0f}", f"{cars['price'].mean():,.0f}")


def print_losses_by_band(cars: pd.DataFrame) -> None:
    """Print the loss per doubling of the odometer between adjacent bands, from a regression on indicator variables."""
    print_header("Camrys by odometer band, controlling for year and trim", "From miles", "To", "Loss per doubling")
    bands = np.digitize(cars["miles"], 10_000 * 2 ** np.arange(5))
    categories = cars.assign(band=bands)[["band", "year", "trim"]].astype(str).fillna("")
    indicators = pd.get_dummies(categories, dtype=float)
    coefficients = pd.Series(np.linalg.lstsq(indicators, cars["price"])[0], indicators.columns)
    mean_miles = cars["miles"].groupby(bands).mean().to_numpy()
    losses = -np.diff(coefficients.filter(like="band_")) / np.diff(np.log2(mean_miles))
    for row in zip(mean_miles[:-1], mean_miles[1:], losses, strict=True):
        print_row(*(f"{number:,.0f}" for number in row))


def cross_validate(cars: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return, for each method, every car's price and its out-of-fold value and interval."""
    folds = EvaluationSample.from_cars(cars, {}).folds
    epoch_day = (STUDY_DATE - date(1970, 1, 1)).days
    study_results = []
    curve_results = []
    for fold in np.unique(folds):
        train_cars = cars[folds != fold]
        test_cars = cars[folds == fold]
        study_results.append(StudyModel(train_cars).predict_intervals(test_cars).set_index(test_cars.index))
        curve = fit_curve(train_cars, STUDY_DATE)
        for trim, trim_cars in test_cars.groupby(test_cars["trim"].fillna("")):
            predictions = curve.predict(
                compute_ages(trim_cars, epoch_day), trim_cars["km"], trim or None, INTERVAL_LEVEL
            )
            curve_results.append(predictions.set_index(trim_cars.index))
    return {
        "the study's": pd.concat(study_results).join(cars["price"]),
        "carprice's curve": pd.concat(curve_results).join(cars["price"]),
    }


def compare_out_of_fold(cars_by_model: dict[str, pd.DataFrame]) -> None:
    print_header("Five folds, grouped by duplicates", "Model", "Method", "MAE", "95% interval coverage", "Mean width")
    for model, _ in PUBLISHED_BOUNDS:
        for method, results in cross_validate(cars_by_model[model]).items():
            mae = (results["value"] - results["price"]).abs().mean()
            coverage = results["price"].between(results["low"], results["high"]).mean()
            mean_width = (results["high"] - results["low"]).mean()
            print_row(model, method, f"{mae:,.0f}", f"{coverage:.1%}", f"{mean_width:,.0f}")


def main() -> None:
    cars = read_cars(parse_arguments(__doc__, FILE_NAME), FILE_NAME, "US")
    cars = cars.drop_duplicates(["model", "year", "price", "odometer_km"])  # as the study did
    cars = cars.assign(km=cars["odometer_km"], miles=cars["odometer_km"] / KM_PER_MILE).query("km > 0 and year > 0")
    cars_by_model = {model: model_cars.reset_index(drop=True) for model, model_cars in cars.groupby("model")}
    print(", ".join(f"{model} {len(model_cars):,}" for model, model_cars in cars_by_model.items()))
    compare_with_published(cars_by_model)
    print_sample_means(cars_by_model)
    print_losses_by_band(cars_by_model["Camry"])
    compare_out_of_fold(cars_by_model)


if __name__ == "__main__":
    main()
