"""Makes the date order, inferred day, currency and units hold for a whole file.

The cleaner decides them on the first batch, so that an ordinary file is read once. A sample of all batches then checks
them, and the file is cleaned again if it disagrees.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from carprice.ingest.cleaning.cleaner import Cleaner
from carprice.ingest.cleaning.file_sample import FileSample
from carprice.ingest.cleaning.unit_inference import AmbiguousUnitError
from carprice.ingest.records import CleanedBatch, Records


class DecisionsChangedError(Exception):
    """The batches cleaned so far are invalid. Clean the file again with the same cleaner, which will not raise this."""


def clean_batches(cleaner: Cleaner, batches: Iterator[Records]) -> Iterator[CleanedBatch]:
    """Clean a file's `batches`, or raise `DecisionsChangedError`."""
    if cleaner.is_calibrated:
        yield from map(cleaner.clean, batches)
        return
    sample = FileSample()
    for records in batches:
        try:
            cleaned = cleaner.clean(records)
        except AmbiguousUnitError:
            calibrate_cleaner(cleaner, chain([records], batches), sample)
            raise DecisionsChangedError from None
        # Reading the remaining batches now costs less than loading them twice.
        if cleaner.needs_whole_file and (next_records := next(batches, None)):
            calibrate_cleaner(cleaner, chain([records, next_records], batches), sample)
            raise DecisionsChangedError
        sample.add_batch(records, cleaner.find_date_evidence(records) if cleaner.needs_whole_file else None)
        yield cleaned
    if cleaner.calibrate(sample.get_samples()):
        raise DecisionsChangedError


def calibrate_cleaner(cleaner: Cleaner, batches: Iterable[Records], sample: FileSample | None = None) -> None:
    """Decide on a sample of `batches`, which are the whole file apart from those already in `sample`."""
    sample = sample or FileSample()
    for records in batches:
        sample.add_batch(records, cleaner.find_date_evidence(records))
    cleaner.calibrate(sample.get_samples())
