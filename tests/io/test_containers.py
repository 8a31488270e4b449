"""MATLAB, .npz, NetCDF and HDF5 files, made here by the libraries that their authors use."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import tcomp
from tcomp.cli import main
from tcomp.errors import FileFormatError, MemoryLimitError, MissingPackageError, OptionError, ShapeError
from tcomp.io.notices import DataWarning

h5py, xarray = pytest.importorskip("h5py"), pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("error::tcomp.io.notices.DataWarning")

X = np.arange(24.0).reshape(2, 3, 4)
A = np.array([[0, 1.5, 0], [2, 0, 3]])
SPTENSOR = {"subs": np.array([[2.0, 3, 1], [1, 1, 4]]), "vals": np.array([[5.0], [7]]), "size": np.array([[2.0, 3, 5]])}
PUBLISHED = Path(__file__).resolve().parents[3] / "shared/files/published"


def cell(*items, shape=(1, -1)):
    array = np.empty(len(items), object)
    for place, item in enumerate(items):
        array[place] = item
    return array.reshape(shape, order="F")


class Object(dict):
    def __init__(self, class_name, **fields):
        super().__init__(fields)
        self.class_name = class_name


def save_classic(path, variables):
    def plain(value):
        if not isinstance(value, Object):
            return value
        record = np.empty((1, 1), [(name, object) for name in value])
        record[0, 0] = tuple(value.values())
        return scipy.io.matlab.MatlabObject(record, value.class_name)

    scipy.io.savemat(path, {name: plain(value) for name, value in variables.items()}, do_compression=True)


def save_hdf5(path, variables):
    """Lay the file out as MATLAB's save -v7.3 does."""

    def put(group, name, value):
        if isinstance(value, dict):
            node, type = group.create_group(name), getattr(value, "class_name", "struct")
            for field, inner in value.items():
                put(node, field, inner)
        elif scipy.sparse.issparse(value):
            node, type, value = group.create_group(name), "double", value.tocsc()
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            node.update(data=value.data, ir=value.indices.astype("u8"), jc=value.indptr.astype("u8"))
        elif (value := np.atleast_2d(value)).dtype.kind == "U":
            rows = [[ord(letter) for letter in row] for row in value.ravel()]
            node, type = group.create_dataset(name, data=np.array(rows, "u2").T), "char"
        elif value.dtype.kind == "O":
            store = group.file.require_group("#refs#")
            references = [put(store, str(len(store)), item).ref for item in value.ravel("F")]
            data = np.array(references, h5py.ref_dtype).reshape(value.shape[::-1])
            node, type = group.create_dataset(name, data=data), "cell"
        elif value.dtype.kind == "c":
            data = np.ascontiguousarray(value.T).view([("real", "f8"), ("imag", "f8")])
            node, type = group.create_dataset(name, data=data), "double"
        else:
            node, type = group.create_dataset(name, data=value.T.astype(float)), "double"
        node.attrs["MATLAB_class"] = np.bytes_(type)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.fixture(params=[save_classic, save_hdf5])
def mat(request, tmp_path):
    def make(**variables):
        request.param(tmp_path / "t.mat", variables)
        return tmp_path / "t.mat"

    return make


@pytest.mark.parametrize("array", [X, X * (1 + 2j), A])
def test_a_matlab_array_keeps_its_axes(mat, array):
    np.testing.assert_array_equal(tcomp.read(mat(X=array, note="text", rank=3.0)), array, strict=True)


def test_matlab_sparse_matrices_and_toolbox_objects(mat):
    assert (tcomp.read(mat(A=scipy.sparse.csc_array(A))).todense() == A).all()
    assert (tcomp.read(mat(T=Object("tensor", data=X, size=[2.0, 3, 4, 1]))) == X[..., None]).all()
    for variables in ({"S": Object("sptensor", **SPTENSOR)}, {"S": SPTENSOR}, SPTENSOR):
        tensor = tcomp.read(mat(**variables))
        assert (tensor.shape, tensor.coords.T.tolist(), tensor.values.tolist()) == (
            (2, 3, 5),
            [[0, 0, 3], [1, 2, 0]],
            [7, 5],
        )
    model = tcomp.read(mat(K=Object("ktensor", **{"lambda": [1.0, 2, 3], "u": cell(A, X[0].T)})))
    assert np.allclose(model.todense(), A * [1, 2, 3] @ X[0])


@pytest.mark.parametrize(
    ("index", "problem"), [(0, "from 1 to 2"), (3, "from 1 to 2"), (1.5, "whole"), (np.nan, "nan")]
)
def test_an_sptensors_indices_are_checked(mat, index, problem):
    with pytest.raises(FileFormatError, match=problem):
        tcomp.read(mat(S=SPTENSOR | {"subs": np.array([[index, 3, 1], [1, 1, 4]])}))


def test_variables_are_named_as_in_matlab(mat):
    path = mat(study={"eem": X, "runs": cell(A, 2 * A), "ids": cell("a", "b")}, waves=[1.0, 2, 3])
    with pytest.raises(OptionError, match=r"study\.eem \(2 x 3 x 4 dense\).*study\.runs\{2\} \(2 x 3 .*--variable"):
        tcomp.read(path)
    with pytest.raises(OptionError, match=r"no variable 'study\.X'.*waves"):
        tcomp.read(path, variable="study.X")
    for name, expected in {
        "study.eem": X,
        "study.runs{2}": 2 * A,
        "study.runs": [A, 2 * A],
        "waves": [[1, 2, 3]],
    }.items():
        np.testing.assert_array_equal(tcomp.read(path, variable=name), expected)


def test_a_cell_of_sparse_matrices_is_stacked(mat):
    path = mat(R=cell(scipy.sparse.csc_array(A), scipy.sparse.csc_array(-A)))
    assert (tcomp.read(path, variable="R").todense() == [A, -A]).all()


def test_a_lone_matrix_beside_vectors_is_read_with_a_warning(mat):
    with pytest.warns(DataWarning, match="left out vals"):
        assert tcomp.read(mat(subs=SPTENSOR["subs"], vals=SPTENSOR["vals"])).shape == (2, 3)


def test_an_unknown_objects_field_is_read_only_by_name(mat):
    path = mat(M=Object("tenmat", data=A, tsize=[2.0, 3, 1]))
    with pytest.raises(FileFormatError, match=r"class tenmat.*variable='M\.data'"):
        tcomp.read(path)
    assert (tcomp.read(path, variable="M.data") == A).all()


def test_shape_folds_only_an_unfolded_matrix(mat):
    path = mat(X=X.reshape(2, 12, order="F"))
    assert (tcomp.read(path, shape=X.shape) == X).all()
    with pytest.raises(ShapeError):
        tcomp.read(path, shape=(4, 3, 2))


def test_a_pls_toolbox_dataset_has_labels(mat):
    label = cell(np.array(["ab", "c "]), 0.0, 0.0, "sample", 0.0, 0.0, shape=(3, 2))
    scale = cell(0.0, [250.0, 260, 270], 0.0, 0.0, "emission", 0.0, shape=(3, 2))
    include = cell([1.0], [1.0, 2, 3], [1.0, 2, 3, 4], shape=(3, 1))
    with pytest.warns(DataWarning, match="include"):
        array = tcomp.read(mat(D=Object("dataset", data=X, label=label, axisscale=scale, include=include)))
    assert array.dims == ("sample", "emission", "mode3")
    assert (array.sel(sample="c", emission=260) == X[1, 1]).all()


def test_matlab_files_are_written(tmp_path):
    path, sparse = tmp_path / "t.mat", tcomp.SparseTensor.from_dense
    for data in (X, X * 1j, X > 3, sparse(X), sparse(A), sparse(0 * X), sparse(X[0, 0]), sparse(X[:1, :1, 1:2])):
        tcomp.write(path, data)
        back = tcomp.read(path)
        assert type(back) is type(data)
        np.testing.assert_array_equal(*(one.todense() if hasattr(one, "nnz") else one for one in (back, data)))
    assert scipy.io.loadmat(path)["X"].classname == "sptensor"
    model = tcomp.CPModel(np.array([1.0, 2, 3]), [A, A])
    tcomp.write(path, model, format="matlab")
    assert scipy.io.loadmat(path)["model"].classname == "ktensor"
    assert (tcomp.read(path).todense() == model.todense()).all()


def test_whole_doubles_that_matlab_stores_as_bytes_are_doubles(tmp_path, file):
    scipy.io.savemat(tmp_path / "t.mat", {"X": X.astype("u1")})
    stored = bytearray((tmp_path / "t.mat").read_bytes())
    assert tcomp.read(tmp_path / "t.mat").dtype == np.uint8
    stored[144] = 6  # This is the class double.
    np.testing.assert_array_equal(tcomp.read(file(stored, "t.mat")), X, strict=True)


def test_text_named_mat_is_refused(file):
    with pytest.raises(FileFormatError, match="save -v7"):
        tcomp.read(file("# Created by Octave\n# name: X\n" + "1 2 3\n" * 50, "t.mat"))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("matrix", [A, A[:, 1:]])
def test_scipy_npz(tmp_path, format, matrix):
    scipy.sparse.save_npz(tmp_path / "t.npz", scipy.sparse.coo_array(matrix).asformat(format))
    assert (tcomp.read(tmp_path / "t.npz").todense() == matrix).all()


def test_pydata_npz(tmp_path):
    sparse = pytest.importorskip("sparse")
    coo = sparse.COO(np.array(X.nonzero()), X[X != 0], X.shape, sorted=True, has_duplicates=False)
    sparse.save_npz(tmp_path / "t.npz", coo)
    assert (tcomp.read(tmp_path / "t.npz").todense() == X).all()
    np.savez(tmp_path / "t.npz", coords=coo.coords, data=coo.data, shape=X.shape, fill_value=np.nan)
    with pytest.raises(FileFormatError, match="fill_value is nan"):
        tcomp.read(tmp_path / "t.npz")


def test_npz_with_prefixes_and_pickles(tmp_path):
    path, csr = tmp_path / "t.npz", scipy.sparse.csr_array(A)
    parts = {f"adj_{key}": getattr(csr, key) for key in ("data", "indices", "indptr", "shape")}
    np.savez(path, **parts, labels=[0, 1], names=np.array([{}]))
    assert (tcomp.read(path).todense() == A).all()
    assert tcomp.read(path, variable="labels").tolist() == [0, 1]
    with pytest.raises(FileFormatError, match="never loaded"):
        tcomp.read(path, variable="names")
    np.savez_compressed(path, **parts, X=np.asfortranarray(X))
    assert (tcomp.read(path, variable="X") == X).all()
    with pytest.raises(OptionError, match=r"adj \(2 x 3 sparse\), X \(2 x 3 x 4 dense\)"):
        tcomp.read(path)
    for damage in ({"adj_indices": [1, 0, 9]}, {"adj_indptr": [0, 9, 0]}, {"adj_indices": [1, 0, 1.5]}):
        np.savez(path, **parts | damage)
        with pytest.raises(FileFormatError, match="damaged"):
            tcomp.read(path)


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_netcdf(tmp_path, format):
    netCDF4 = pytest.importorskip("netCDF4")
    path, days = tmp_path / "t.nc", np.arange("2024-01-01", "2024-01-03", dtype="M8[D]").astype("M8[s]")
    data = np.where(X == 5, np.nan, X / 2 + 100)
    file = xarray.Dataset({"sst": (("time", "site", "depth"), data)}, {"time": days, "site": ["Elm", "Oak", "Åre"]})
    file = file.assign_coords(area=(("site", "depth"), X[0]))
    packing = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 100.0, "_FillValue": -999}
    file.to_netcdf(path, format=format, engine="netcdf4", encoding={"sst": packing}, unlimited_dims=["time"])
    xarray.testing.assert_equal(tcomp.read(path), file.sst.drop_vars("area"))

    with netCDF4.Dataset(path, "w", format=format) as raw:
        raw.createDimension("t", 2)
        times = raw.createVariable("t", "f8", "t")
        times.units, times.calendar, times[:] = "days since 2000-01-01", "360_day", [0, 30]
        raw.createVariable("distance", "f4", ("t", "t"))[0] = [1, 2]
    with pytest.warns(DataWarning, match="2 cells with the default fill value"):
        array = tcomp.read(path)
    np.testing.assert_array_equal(array, [[1, 2], [np.nan, np.nan]])
    assert (array.dims, array.t2.values.tolist()) == (("t", "t2"), [0, 30])


def test_plain_hdf5(tmp_path):
    csc = scipy.sparse.csc_array(A[:, 1:])
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        file.create_dataset("run/X", data=X.astype(">i4"), fillvalue=0)
        file["run/again"] = file["run"]
        file["Y"], file["names"] = A, [b"a", b"b"]
        file["Y"].dims[0].attach_scale(file["names"])
        file["Y"].dims[1].label = "gene"
        file.create_group("S").update(data=csc.data, indices=csc.indices, indptr=csc.indptr)
        file["S"].attrs.update({"shape": csc.shape, "encoding-type": "csc_matrix"})
    for name in ("/run/X", "run"):
        np.testing.assert_array_equal(tcomp.read(path, variable=name), X.astype("i4"), strict=True)
    assert (tcomp.read(path, variable="Y").sel(names="b").isel(gene=2)) == 3
    assert (tcomp.read(path, variable="S").todense() == A[:, 1:]).all()


def test_hdf5_stays_inside_its_file(tmp_path):
    with h5py.File(other := tmp_path / "other.h5", "w") as file:
        file["X"] = X
    X.tofile(tmp_path / "raw")
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        file["link"], file["soft"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/link/X")
        file.create_dataset("stored", X.shape, "f8", external=[(tmp_path / "raw", 0, X.nbytes)])
        layout = h5py.VirtualLayout(X.shape, "f8")
        layout[:] = h5py.VirtualSource(other, "X", X.shape)
        file.create_virtual_dataset("virtual", layout)
    for name in ("link", "link/X", "soft", "stored", "virtual"):
        with pytest.raises(tcomp.TcompError, match=r"not followed|other files"):
            tcomp.read(path, variable=name)


@pytest.mark.parametrize("limits", [{"valid_range": np.int16([0, 9])}, {"valid_max": np.int16(9)}])
def test_cells_outside_the_valid_range_are_counted(tmp_path, limits):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["X"] = np.int16([[1, 99], [50, 9]])
        file["X"].attrs.update(limits | {"_FillValue": np.int16(99), "scale_factor": 2.0})
    with pytest.warns(DataWarning, match="kept 1 cell outside"):
        np.testing.assert_array_equal(tcomp.read(tmp_path / "t.h5"), [[2, np.nan], [100, 18]])


def test_a_containers_memory_is_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("tcomp.runtime.host.memory", lambda: 1 << 20)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.create_dataset("X", (400, 1000, 100), "f8", chunks=True)
    with pytest.raises(MemoryLimitError, match="this machine has"):
        tcomp.read(tmp_path / "t.h5")


def test_absurd_sizes_are_refused_before_they_are_allocated(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.create_dataset("X", (10**6, 10**6, 100), "f8", chunks=(1, 1, 100))
    with pytest.raises(MemoryLimitError, match="this machine has"):
        tcomp.read(tmp_path / "t.h5")
    with zipfile.ZipFile(tmp_path / "t.npz", "w") as file, file.open("X.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with pytest.raises(FileFormatError, match="cut off"):
        tcomp.read(tmp_path / "t.npz")


def test_cut_files_are_refused(mat, tmp_path, file):
    xarray.DataArray(X).to_netcdf(tmp_path / "t.nc", engine="scipy")
    np.savez(tmp_path / "t.npz", X)
    for path in (mat(X=X), tmp_path / "t.nc", tmp_path / "t.npz"):
        whole = path.read_bytes()
        for size in (0, 10, 130, len(whole) // 2, len(whole) - 9):
            with pytest.raises(FileFormatError):
                tcomp.read(file(whole[:size], f"cut{path.suffix}"))


def test_a_missing_library_is_named(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(MissingPackageError, match=r"pip install h5py.*'hdf5'"):
        tcomp.read(file(b"\x89HDF", "t.h5"))


def test_commands_take_variables(tmp_path, capsys):
    scipy.io.savemat(path := tmp_path / "t.mat", {"X": X, "seen": X != 7})
    flags = ["-r", "2", "-i", "2", "-q", "--mask", f"{path}:seen", "-o", str(tmp_path / "m.mat"), "--format", "matlab"]
    assert main(["cpd", str(path), "--variable", "X", *flags]) == 0
    assert tcomp.read(tmp_path / "m.mat").shape == X.shape
    assert main(["convert", f"{path}:X", str(path)]) == 1
    assert "is the input file" in capsys.readouterr().err
    xarray.DataArray(A, {"shop": ["a", "b"]}, ("shop", "hour")).to_netcdf(tmp_path / "t.nc", engine="scipy")
    assert main(["convert", str(tmp_path / "t.nc"), str(tmp_path / "t.tcomp")]) == 0
    assert tcomp.read(tmp_path / "t.tcomp").mode_names == ("shop", "hour")


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the published data sets are not beside this checkout")
def test_published_files():
    for name, about in json.loads((PUBLISHED / "expected.json").read_text("utf-8")).items():
        for expected in about["reads"]:
            if "mode_columns" in expected:
                columns = expected["mode_columns"], expected["value_column"]
                data = tcomp.from_table(
                    PUBLISHED / name, *columns, header=expected["header"], sheet=expected.get("sheet")
                )
            else:
                data = tcomp.read(PUBLISHED / name, variable="sst" if name.endswith(".nc") else None)
            assert list(data.shape) == expected["shape"]
            assert np.nansum(getattr(data, "values", data), dtype=float) == pytest.approx(expected["sum"])
