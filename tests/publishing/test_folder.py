"""An output folder is whole at every moment."""

import os
import shutil
import signal
import sys

import pytest
import tiny
from datasets import load_dataset
from huggingface_hub import DatasetCard

import hf_selection as hfs

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")


def save_until(result, folder, changes):
    """Save in a child, which is killed just before it would make one more change than this. Whether it was."""
    child = os.fork()
    if not child:
        made = []

        def watch(event, arguments):
            is_change = event in CHANGES or (event == "open" and arguments[1] == "w")
            if is_change and len(made) == changes:
                os.kill(os.getpid(), signal.SIGKILL)
            made.extend([event] * is_change)

        sys.addaudithook(watch)
        try:
            result.save(folder)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


@pytest.mark.parametrize("is_first", [False, True])
def test_a_kill_at_any_moment(tmp_path, is_first):
    earlier, later = hfs.curate(tiny.pairs(12)), hfs.curate(tiny.pairs(6), threshold=0)
    earlier.save(tmp_path / "earlier")
    later.save(tmp_path / "later")
    card = tmp_path / "earlier/README.md"
    card.write_text(card.read_text() + "\nMy words.\n")
    changes, out = 0, tmp_path / "out"
    while True:
        shutil.rmtree(out, ignore_errors=True)
        if not is_first:
            shutil.copytree(tmp_path / "earlier", out)
        if not save_until(later, out, changes):
            break
        if not is_first:
            assert len(load_dataset(str(out), split="train")) in (8, 6)
            (out / "README.md").write_text((out / "README.md").read_text() + "\nLater words.\n")
        later.save(out)
        assert names(out) == names(tmp_path / "later")
        assert is_first or (out / "README.md").read_text().split()[-4:] == ["My", "words.", "Later", "words."]
        changes += 1
    assert changes > 12


def test_the_licence_in_the_metadata_is_the_one_in_the_text(tmp_path):
    result, card = hfs.curate(tiny.pairs(6)), tmp_path / "out/README.md"

    def license_after(given):
        result.save(tmp_path / "out", license=given)
        return DatasetCard.load(card).data.license

    assert [license_after(given) for given in ("mit", "CC-BY-4.0", None, "Our own terms")] == [
        "mit",
        "cc-by-4.0",
        None,
        None,
    ]
    card.write_text(card.read_text().replace("---\n", "---\nlicense: odbl\n", 1))
    assert [license_after(given) for given in (None, "mit")] == ["odbl", "mit"]
    with pytest.raises(ValueError, match=r"no licence 'apache2'.*apache-2\.0"):
        result.save(tmp_path / "new", license="apache2")
    assert not (tmp_path / "new").exists()
