"""An OpenTelemetry span for each call, with its source and age."""

import sys

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from shop import CONTRACT, get_stock

import useby
from useby.integrations.otel import spans

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=sys.stdout)))

with useby.Cache("memory://", contract=CONTRACT, hooks=[spans(provider)]) as cache:
    cached_stock = cache.tool(get_stock)
    with provider.get_tracer("shop").start_as_current_span("turn"):
        cached_stock("kettle")
        cached_stock("kettle")
