"""Values shaped like a tool's results."""

import json


def product(number: int) -> dict[str, object]:
    return {
        "sku": f"SKU-{number:07}",
        "name": f"Stovetop kettle, model {number}",
        "price": 19.99 + number % 80,
        "in_stock": number % 3 > 0,
        "warehouses": [{"code": f"W{number % 7}", "units": number % 40}, {"code": "HUB", "units": 120}],
        "labels": ["kitchen", f"range-{number % 12}"],
        "discontinued_on": None,
    }


def search_results(size: int) -> dict[str, object]:
    """Nested dicts and lists, of about `size` bytes as JSON."""
    count = round(size / len(json.dumps(product(0))))
    return {"query": "kettle", "total": count, "results": [product(number) for number in range(count)]}


def text(size: int) -> str:
    return json.dumps(search_results(2 * size))[:size]
