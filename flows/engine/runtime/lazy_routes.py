"""Have Prefect build a route of its API when it is first called.

Importing Prefect builds some 170 routes, and a run with no server builds them all again. It then calls about ten.
"""

import sys
import threading
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

# All that a router reads of a route that it passes over, besides the route's own arguments.
_FOR_MATCHING = ("path_regex", "path_format", "param_convertors")


def import_prefect() -> None:
    if "prefect" in sys.modules:
        return
    # The package exists, but has not run yet, so that its copy of FastAPI can be reached before any route is made.
    spec = find_spec("prefect")
    assert spec and spec.loader
    sys.modules["prefect"] = module = module_from_spec(spec)
    _defer_building(import_module("prefect._vendor.fastapi.routing"))
    spec.loader.exec_module(module)


def _defer_building(routing: Any) -> None:
    build, building = routing.APIRoute.__init__, threading.RLock()

    def remember(route: Any, path: str, endpoint: Any, **options: Any) -> None:
        methods = {method.upper() for method in options["methods"] or ["GET"]}
        vars(route).update(options, path=path, endpoint=endpoint, methods=methods, unbuilt=options)

    def complete(route: Any, name: str) -> Any:
        if name in _FOR_MATCHING:
            vars(route).update(zip(_FOR_MATCHING, routing.compile_path(route.path), strict=True))
        else:
            with building:
                if options := vars(route).pop("unbuilt", None):
                    build(route, route.path, route.endpoint, **options)
        return object.__getattribute__(route, name)

    routing.APIRoute.__init__, routing.APIRoute.__getattr__ = remember, complete
