"""The templates beside this file. Whatever is put into one is escaped, unless it is marked as safe."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from npopt.report import wording
from npopt.study import narrative

_TEMPLATES = Environment(loader=PackageLoader("npopt.report", ""), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters["spec"] = format
_TEMPLATES.globals |= {"narrative": narrative, "wording": wording}
_TEMPLATES.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}


def fill(template: str, **context: Any) -> str:
    return _TEMPLATES.get_template(template).render(**context)
