from .features import to_dataset as to_dataset
from .grids import ReadOptions as ReadOptions
from .models import TableModel as TableModel
from .models import load_model as load_model
from .models import save_model as save_model
from .report import save_comparison as save_comparison
from .sweeps import save_sweep as save_sweep
from .tables import read_table as read_table
