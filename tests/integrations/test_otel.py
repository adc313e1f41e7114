import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import useby
from useby.integrations.otel import spans


def test_every_call_has_a_span_that_tells_its_source_and_age(clock):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with useby.Cache("memory://", clock=clock, hooks=[spans(provider)]) as cache:

        @cache.tool(volatility="hours-fresh")
        def price(sku):
            return {"A": 3}[sku]

        with provider.get_tracer("agent").start_as_current_span("turn") as turn:
            cache_id = price.result("A").cache_id
            for _ in range(3):
                clock.advance(30)
                price("A")
            with pytest.raises(KeyError):
                price("secret")
    *calls, failed, _ = exporter.get_finished_spans()
    facts = [[span.attributes[f"useby.{name}"] for name in ("source", "age", "cache_id")] for span in calls]
    assert facts == [["live", 0, cache_id], *(["cached", age, cache_id] for age in (30, 60, 90))]
    assert {(span.name, span.attributes["useby.volatility"], span.parent.span_id) for span in calls} == {
        ("useby price", "hours-fresh", turn.get_span_context().span_id)
    }
    assert (failed.status.is_ok, failed.attributes["error.type"]) == (False, "KeyError")
    assert "secret" not in failed.to_json()
