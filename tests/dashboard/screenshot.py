"""Makes docs/dashboard.png from an hour in a made-up shop: `python -m tests.dashboard.screenshot`.

With a folder as its argument it puts every page there instead, light and dark, wide and narrow.
"""

import asyncio
import itertools
import logging
import os
import sys
import types
from pathlib import Path

from outlast import Engine
from outlast.dashboard import Dashboard
from outlast.stores import SqliteStore
from tests.dashboard.support import chromium, serving

ROOT = Path(__file__).parents[2]
PAGES = {
    "overview": "",
    "runs": "runs",
    "failed": "run?id=order-42",
    "waiting": "run?id=order-43",
    "parent": "run?id=restock-7",
    "blocked": "run?id=invoice-9",
    "agent": "agent?id=ticket-7",
    "workers": "workers",
}


def import_shop():
    """By a bare file name, or its tracebacks would show where this checkout is."""
    os.chdir(Path(__file__).parent)
    shop = sys.modules["shop"] = types.ModuleType("shop")
    exec(compile(Path("shop.py").read_text("utf-8"), "shop.py", "exec"), vars(shop))
    return shop


async def main(folder):
    shop = import_shop()
    store = SqliteStore(clock=shop.clock)
    async with Engine(store, workflows=shop.WORKFLOWS, lease="1d") as engine, chromium() as browser:
        await shop.fill(engine)
        async with serving(Dashboard(engine)) as address:
            if folder is None:
                page = await browser.new_page(viewport={"width": 1280, "height": 740})
                await page.goto(f"{address}/{PAGES['failed']}")
                await page.screenshot(path=ROOT / "docs" / "dashboard.png")
                return
            for scheme, width in itertools.product(("light", "dark"), (1280, 390)):
                size = {"width": width, "height": 700}
                page = await browser.new_page(viewport=size, color_scheme=scheme)
                for name, path in PAGES.items():
                    await page.goto(f"{address}/{path}")
                    await page.screenshot(
                        path=folder / f"{name}-{scheme}-{width}.png", full_page=True
                    )


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    asyncio.run(main(Path(sys.argv[1]).resolve() if sys.argv[1:] else None))
