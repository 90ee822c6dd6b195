//! The extension module. Each call runs on a thread of its own, which never touches Python, and
//! gives a [`Task`] that `dikast/_calls.py` waits for. Values cross as JSON text.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dikast::{Call, Error, Keywords, Report};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde::{Serialize, Serializer};
use serde_json::Value;

/// As much as the command's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// A name, and either one value or the rows of a table.
#[derive(FromPyObject)]
enum Keyword {
    Value(String, String),
    Rows(String, Vec<String>),
}

/// A row that is parsed only when it is written, so that a large table is never held as values.
struct Row(String);

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        parsed(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

fn parsed(text: &str) -> Result<Value, String> {
    // Python's own encoder wrote the text, so little else can be wrong.
    let fault = "it has a lone surrogate or too large a number, or is nested too deeply";
    serde_json::from_str(text).map_err(|_| fault.into())
}

fn keywords(given: Vec<Keyword>) -> Result<Keywords, Error> {
    given.into_iter().try_fold(Keywords::default(), |all, keyword| match keyword {
        Keyword::Rows(name, rows) => all.rows(&name, rows.into_iter().map(Row)),
        Keyword::Value(name, text) => match parsed(&text) {
            Ok(value) => Ok(all.set(&name, value)),
            Err(cause) => Err(Error::Usage(format!("`{name}`: {cause}"))),
        },
    })
}

/// One of the classes of `dikast/_errors.py`.
fn exception(py: Python<'_>, error: Error) -> PyResult<Bound<'_, PyAny>> {
    let (errors, message) = (py.import("dikast._errors")?, error.to_string());
    let class = |name: &str| errors.getattr(name);
    match error {
        Error::Usage(_) => class("UsageError")?.call1((message,)),
        Error::Input { path, line, .. } => {
            class("InputError")?.call1((message, path.as_os_str(), py.None(), line))
        }
        Error::Row { table, index, .. } => class("InputError")?.call1((message, table, index)),
        Error::Model { .. } => class("ModelError")?.call1((message,)),
        _ => class("RunError")?.call1((message,)),
    }
}

enum Output {
    Model(Model),
    Rows(String),
    Report(Report),
}

#[derive(Default)]
struct Ending {
    result: Mutex<Option<Result<Output, Error>>>,
    has_come: Condvar,
}

impl Ending {
    fn result(&self) -> MutexGuard<'_, Option<Result<Output, Error>>> {
        self.result.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pyclass(frozen)]
struct Task {
    call: Call,
    ending: Arc<Ending>,
}

impl Task {
    fn start(work: impl FnOnce(&Call) -> Result<Output, Error> + Send + 'static) -> PyResult<Self> {
        let task = Self { call: Call::default(), ending: Arc::default() };
        let (call, ending) = (task.call.clone(), Arc::clone(&task.ending));
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let panicked = |_| Err(Error::Run("dikast has a bug; see standard error".into()));
            let result = catch_unwind(AssertUnwindSafe(|| work(&call))).unwrap_or_else(panicked);
            *ending.result() = Some(result);
            ending.has_come.notify_all();
        })?;
        Ok(task)
    }
}

#[pymethods]
impl Task {
    fn wait(&self, py: Python<'_>, seconds: f64) -> bool {
        py.detach(|| {
            let (result, most) = (self.ending.result(), Duration::from_secs_f64(seconds));
            let waited = self.ending.has_come.wait_timeout_while(result, most, |it| it.is_none());
            waited.unwrap_or_else(PoisonError::into_inner).0.is_some()
        })
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let result = self.ending.result().take();
        match result.unwrap_or_else(|| Err(Error::Usage("the task has not ended".into()))) {
            Ok(Output::Model(model)) => model.into_py_any(py),
            Ok(Output::Rows(rows)) => rows.into_py_any(py),
            Ok(Output::Report(Report { json, text, html, warnings, passed, error, .. })) => {
                let error = error.map(|error| exception(py, error)).transpose()?;
                (json, text, html, warnings, passed, error).into_py_any(py)
            }
            Err(error) => Err(PyErr::from_value(exception(py, error)?)),
        }
    }

    fn cancel(&self) {
        self.call.cancel();
    }

    fn progress(&self) -> Option<(String, Option<f64>)> {
        self.call.progress()
    }

    fn take_notes(&self) -> Vec<String> {
        self.call.take_notes()
    }

    fn take_warnings(&self) -> Vec<String> {
        self.call.take_warnings()
    }
}

#[pyclass(frozen)]
struct Model {
    model: Arc<dikast::Model>,
    process: u32,
}

impl Drop for Model {
    fn drop(&mut self) {
        // After a fork, freeing the model would wait for threads that only the parent has.
        if self.process != std::process::id() {
            std::mem::forget(Arc::clone(&self.model));
        }
    }
}

#[pymethods]
impl Model {
    fn score(&self, task: String, rows: Vec<String>, given: Vec<Keyword>) -> PyResult<Task> {
        let model = Arc::clone(&self.model);
        Task::start(move |call| {
            let row = |(index, text): (usize, String)| {
                parsed(&text).map_err(|cause| Error::Row { table: "rows".into(), index, cause })
            };
            let rows = rows.into_iter().enumerate().map(row).collect::<Result<_, _>>()?;
            let scored = model.score(&task, rows, keywords(given)?, call)?;
            Ok(Output::Rows(Value::from(scored).to_string()))
        })
    }
}

#[pyfunction]
fn open_model(given: Vec<Keyword>) -> PyResult<Task> {
    Task::start(|call| {
        let model = dikast::Model::open_with(keywords(given)?, call)?.into();
        Ok(Output::Model(Model { model, process: std::process::id() }))
    })
}

#[pyfunction]
fn run(job: String, given: Vec<Keyword>) -> PyResult<Task> {
    Task::start(move |call| dikast::run(&job, keywords(given)?, call).map(Output::Report))
}

#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    let code = py.detach(|| dikast::main_with(arguments));
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(1)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Model>()?;
    module.add_class::<Task>()?;
    module.add_function(wrap_pyfunction!(open_model, module)?)?;
    module.add_function(wrap_pyfunction!(run, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
