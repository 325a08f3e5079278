"""Lists the generated files with their content, and writes them when run."""

from pathlib import Path

from archiver.dashboards.kibana.saved_objects import dashboard_files
from archiver.generate.field_reference import field_reference
from archiver.generate.settings_reference import example_config, settings_reference
from archiver.store.templates import template_files

_MARK = "<!-- `make generate` writes the rest of this page. -->\n"


def generated_files(checkout: Path) -> dict[Path, bytes]:
    files = {checkout / "mappings" / name: content for name, content in template_files().items()}
    files |= {checkout / "kibana" / name: content for name, content in dashboard_files().items()}
    files[checkout / "systemd/config.toml"] = example_config().encode()
    for name, tables in (("configuration.md", settings_reference()), ("fields.md", field_reference())):
        page = checkout / "docs" / name
        files[page] = (page.read_text(encoding="utf-8").partition(_MARK)[0] + _MARK + tables).encode()
    return files


if __name__ == "__main__":
    for path, content in generated_files(Path(__file__).parents[2]).items():
        path.write_bytes(content)
