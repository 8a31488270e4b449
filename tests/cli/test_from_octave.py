"""matlab/tcomp_cp.m, run by Octave."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("octave-cli"), reason="needs Octave")

# A class with the fields of Tensor Toolbox's.
SPTENSOR = """function t = sptensor(subs, vals, size)
t = class(struct('subs', subs, 'vals', vals, 'size', size), 'sptensor');
end
"""
SCRIPT = r"""
warning('off', 'tcomp:note');
program = {'executable', fullfile(pwd, 'my tcomp')};
full_of = @(M) reshape(M.lambda * kron(M.u{3}, kron(M.u{2}, M.u{1})), 2, 3, 4);
X = full_of(struct('lambda', 1, 'u', {{[1; 2], [1; 2; 3], [1; 0; 3; 4]}}));

gappy = X;
gappy(2, 2, 3) = NaN;
[M, info] = tcomp_cp(gappy, 1, 'seed', 3, 'nonneg', true, program{:});
assert(full_of(M), X, 1e-2);
assert(info.fit > 0.999 && info.seed == 3);

[i, j, k] = ind2sub(size(X), find(X));
[Ms, info] = tcomp_cp(sptensor([i j k], X(X ~= 0), size(X)), [2 1], 'starts', 2, 'iters', 9, program{:});
assert(cellfun(@(M) numel(M.lambda), Ms), [2 1]);
assert(full_of(Ms{2}), X, 1e-6);
assert(numel(info.models), 4);

[~, info] = tcomp_cp(sparse([1 0 1; 1 0 1]) > 0, 1, program{:});
assert(info.fit > 0.999);

name = '-it''s $(touch ran) `touch ran`; "x".mat';
save('-v7', ['./' name], 'X', 'gappy');
assert(full_of(tcomp_cp(name, 1, 'variable', 'X', 'init', M, program{:})), X, 1e-6);
try
    tcomp_cp(X, 1, 'seed', '1; touch ran', program{:});
    exit(3);
catch problem
    assert(~isempty(strfind(problem.message, '1; touch ran')));
end
"""


def test_octave_gets_models_and_its_text_stays_text(tmp_path):
    (tmp_path / "@sptensor").mkdir()
    (tmp_path / "@sptensor/sptensor.m").write_text(SPTENSOR)
    (tmp_path / "script.m").write_text(SCRIPT)
    (tmp_path / "my tcomp").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tcomp "$@"\n')
    (tmp_path / "my tcomp").chmod(0o755)
    (scratch := tmp_path / "scratch").mkdir()
    done = subprocess.run(
        ["octave-cli", "--norc", "--no-history", "--path", ROOT / "matlab", "script.m"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(scratch)},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "ran").exists()
    assert not list(scratch.iterdir())
