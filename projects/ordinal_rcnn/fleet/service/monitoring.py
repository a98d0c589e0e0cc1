"""The service's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..verdicts import VERDICTS


class Monitor:
    """One service's metrics. No label holds anything that a client chose."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "ordinal_rcnn_requests", "Answers", ["route", "status"], registry=self.registry
        )
        self.seconds = Histogram(
            "ordinal_rcnn_request_seconds", "Time to answer", ["route"], registry=self.registry
        )
        self.uploads = Gauge(
            "ordinal_rcnn_uploads_in_progress", "Uploads in the queue", registry=self.registry
        )
        self.photos = Counter(
            "ordinal_rcnn_photos", "Photos predicted", ["result"], registry=self.registry
        )
        self.verdicts = Counter(
            "ordinal_rcnn_inspections", "Inspections stored", ["verdict"], registry=self.registry
        )
        for verdict in VERDICTS:
            self.verdicts.labels(verdict)
