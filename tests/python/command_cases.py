"""python -m gradsqueeze runs a program as plain Python does. No PyTorch is needed."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

NOTICE = "gradsqueeze: no model was registered"
SHOWS_ITSELF = """
import multiprocessing, sys
import __main__

def child():
    print("child", __name__, sys.argv, sys.path, flush=True)

if __name__ == "__main__":
    print(sys.argv, sys.path, __file__, __spec__ and __spec__.name, sorted(vars(__main__)))
    print(sys.flags, sys.warnoptions, sys.stdout.write_through, "numpy" in sys.modules)
    print(getattr(sys, "customised", None), flush=True)
    for method in "spawn", "fork", "forkserver":
        process = multiprocessing.get_context(method).Process(target=child)
        process.start()
        process.join()
    sys.exit(3)
"""


class Command(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        (self.folder / "job").mkdir()
        self.script = self.folder / "job/train.py"
        self.script.write_text(SHOWS_ITSELF)

    def python(self, *words, **variables):
        return subprocess.run(
            [sys.executable, *words],
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=False,
        )

    def assert_as_plain(self, flags, ours, program, **variables):
        plain = self.python(*flags, *program, **variables)
        own = self.python(*ours, *program, **variables)
        self.assertEqual((plain.returncode, plain.stdout.count("\nchild ")), (3, 3))
        self.assertEqual((own.returncode, own.stdout), (3, plain.stdout))
        self.assertRegex(own.stderr, f"^{NOTICE}[^\n]*\n$")
        return own.stdout

    def test_a_script_keeps_its_flags(self):
        flags = ["-u", "-W", "error"]
        ours = [*flags, "-m", "gradsqueeze", "-o", "rot2"]
        self.assert_as_plain(flags, ours, ["job/train.py", "-o", "a b", "--", "-h", ""])

    def test_a_module_and_another_sitecustomize(self):
        (self.folder / "job/sitecustomize.py").write_text(
            "import sys; sys.customised = 7"
        )
        path = os.pathsep.join([str(self.folder / "job"), os.environ["PYTHONPATH"]])
        ours, program = ["-umgradsqueeze", "--options=rot2"], ["-m", "job.train", "-m"]
        self.assertIn(
            "\n7\n", self.assert_as_plain(["-u"], ours, program, PYTHONPATH=path)
        )

    def test_a_failure_reads_as_under_plain_python(self):
        self.script.write_text("1 / 0")
        plain = self.python("job/train.py")
        own = self.python("-m", "gradsqueeze", "job/train.py")
        self.assertEqual((own.returncode, own.stderr), (1, plain.stderr))

    def test_only_rank_zero_gives_the_notice(self):
        self.script.write_text("")
        self.assertFalse(
            self.python("-m", "gradsqueeze", "job/train.py", RANK="1").stderr
        )

    def test_bad_command_lines(self):
        for words, complaint in [
            ([], "name a script"),
            (["-o", "rot2", "-m"], "name a script"),
            (["-o"], "-o needs options"),
            (["-o", "rot1", "-o", "rot2", "job/train.py"], "given twice"),
            (["--epochs\33", "job/train.py"], r"unknown flag '--epochs\x1b'"),
            (["absent.py"], "absent.py': [Errno 2]"),
        ]:
            with self.subTest(words):
                done = self.python("-m", "gradsqueeze", *words)
                self.assertEqual(done.returncode, 2)
                self.assertIn(complaint, done.stderr)

    def test_flags_that_would_leave_it_off_are_refused(self):
        """-E also hides PYTHONPATH."""
        (self.folder / "gradsqueeze").symlink_to(
            Path(os.environ["PYTHONPATH"], "gradsqueeze")
        )
        done = self.python("-BEm", "gradsqueeze", "job/train.py")
        self.assertEqual((done.returncode, done.stdout), (2, ""))
        self.assertIn("-E, -I and -S", done.stderr)


if __name__ == "__main__":
    unittest.main()
