import shutil
import subprocess
import sys
import zipfile

from commands import ROOT


def python(code, cwd, *flags):
    return subprocess.run([sys.executable, *flags, "-c", code], cwd=cwd, capture_output=True, encoding="utf-8")


def test_the_hook_loads_nothing_in_other_programs(tmp_path):
    loaded = python("import sys, json; print([name for name in sys.modules if name.startswith('fairseq')])", tmp_path)
    assert loaded.stdout == "[]\n"


def test_importing_fairseq_leaves_dataclasses_as_they_were(tmp_path):
    code = "import dataclasses as d; stock = d.dataclass; import fairseq; print(d.dataclass is stock)"
    assert python(code, tmp_path).stdout == "True\n"


def test_help_imports_no_heavy_library(tmp_path):
    code = "import sys, fairseq_amr.cli.main as m; m.build_parser(); print({'torch', 'numpy'} & set(sys.modules))"
    assert python(code, tmp_path).stdout == "set()\n"


def test_missing_fairseq_names_its_install_command():
    assert "pip install --no-deps fairseq==0.12.2" in python("import fairseq_amr.register", ROOT, "-S").stderr


def test_the_wheel_carries_the_hook_and_works_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "fairseq_amr", source / "fairseq_amr")
    for name in ("pyproject.toml", "setup.py", "README.md", "MANIFEST.in"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True, capture_output=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(site)
    # -S skips the editable install's own start-up files; the libraries come in as plain folders.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    code = (
        f"import site, sys; site.sethelper(); site.addsitedir({str(site)!r}); sys.path += {libraries!r}\n"
        "from fairseq import options, tasks\n"
        "sys.argv[1:] = ['--user-dir', 'fairseq_amr', '--arch', 'amr_transformer_iwslt', 'bin']\n"
        "parser = options.get_training_parser()\n"
        "print(options.parse_args_and_arch(parser).task, sys.modules['fairseq_amr'].__file__)"
    )
    result = python(code, tmp_path, "-S")
    assert result.stdout == f"amr_translation {site / 'fairseq_amr/__init__.py'}\n", result.stderr
