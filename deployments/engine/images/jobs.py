"""Shares the image encoder among the running sequences, between the engine's steps."""

import logging

from deployments.engine.images.encoder import ImageEncoder, Job
from deployments.engine.output import Output, describe_error
from deployments.engine.scheduling.chunking import IMAGE_TOKEN_COST
from deployments.engine.scheduling.scheduler import Scheduler

logger = logging.getLogger(__name__)


def advance_image_jobs(encoder: ImageEncoder, scheduler: Scheduler, threads: int) -> Output | None:
    """Looks after the encoder's job, and then gives the next to the least served tenant.

    If the job has failed, its sequence is removed, and this returns the sequence's error.
    """
    failure = _finish(encoder, encoder.job, scheduler) if encoder.job else None
    lacking = encoder.take_cached(scheduler.least_served_first(), scheduler.step_tokens)
    if lacking and encoder.job is None:
        piece = encoder.start(lacking[0], threads)
        scheduler.charge(lacking[0], IMAGE_TOKEN_COST * len(piece.positions))
    return failure


def _finish(encoder: ImageEncoder, job: Job, scheduler: Scheduler) -> Output | None:
    """Does nothing to a job that is still under way, unless its request has left."""
    if job.sequence not in scheduler:
        job.abandoned.set()
    if not job.result.done():
        return None
    try:
        encoder.finish()
    except Exception as error:
        logger.exception("An image could not be encoded, so its request fails")
        scheduler.remove(job.sequence)
        return Output(job.sequence, error=describe_error(error))
    return None
