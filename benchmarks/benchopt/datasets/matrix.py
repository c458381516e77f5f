from benchopt import BaseDataset

from benchmarks.workloads import WORKLOADS


class Dataset(BaseDataset):
    name = "matrix"

    def get_data(self):
        ((_, A, _),) = WORKLOADS["many_small"].problems().values()
        return {"A": A}
