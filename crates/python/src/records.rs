//! Python's objects as records.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyIterator, PyList, PyString, PyTuple};
use skippr_decode::typed::Records;
use skippr_error::Error;
use skippr_schema::Type;

use crate::errors::exception;

const PORTION_BYTES: usize = 256 << 10;
/// Far past the usual `limits.depth`, and within the stack of any thread.
const DEEPEST: usize = 300;

/// The next records. There are none at the end.
///
/// `simplify` takes an object of any other class, and returns a type's name or `None` with a plainer object.
pub fn take(items: &Bound<PyIterator>, simplify: &Bound<PyAny>) -> PyResult<Records> {
    let mut writer = Writer { out: Records::default(), simplify };
    for item in items {
        let item = item?;
        if item.is_exact_instance_of::<PyList>() {
            let error = Error::data("a record is a list, so none of the records has landed")
                .fix("flatten pages with itertools.chain.from_iterable");
            return Err(exception(item.py(), error));
        }
        writer.value(&item, 0)?;
        writer.out.end_record();
        if writer.out.bytes() >= PORTION_BYTES {
            break;
        }
    }
    Ok(writer.out)
}

struct Writer<'a, 'py> {
    out: Records,
    simplify: &'a Bound<'py, PyAny>,
}

/// A lone surrogate stays as it is, which makes its record a dead letter.
fn with_bytes(text: &Bound<PyString>, then: impl FnOnce(&[u8])) -> PyResult<()> {
    match text.to_str() {
        Ok(text) => then(text.as_bytes()),
        Err(_) => then(text.call_method1("encode", ("utf-8", "surrogatepass"))?.extract()?),
    }
    Ok(())
}

impl<'py> Writer<'_, 'py> {
    fn value(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        if depth > DEEPEST {
            let error = Error::data(format!("a record nests more than {DEEPEST} levels"))
                .fix("see whether it contains itself");
            return Err(exception(value.py(), error));
        }
        if let Ok(text) = value.cast::<PyString>() {
            with_bytes(text, |text| self.out.string(text))?;
        } else if let Ok(truth) = value.cast::<PyBool>() {
            self.out.literal(if truth.is_true() { "true" } else { "false" });
        } else if value.is_instance_of::<PyInt>() {
            match value.extract() {
                Ok(small) => self.out.integer(small),
                Err(_) => self.out.literal(
                    value.py().get_type::<PyInt>().call_method1("__repr__", (value,))?.extract()?,
                ),
            }
        } else if let Ok(number) = value.cast::<PyFloat>() {
            self.out.float(number.value());
        } else if value.is_none() {
            self.out.literal("null");
        } else if let Ok(members) = value.cast_exact::<PyDict>() {
            self.object(members, depth)?;
        } else if value.is_exact_instance_of::<PyList>() || value.is_exact_instance_of::<PyTuple>()
        {
            self.out.open(b'[');
            value.try_iter()?.try_for_each(|item| self.value(&item?, depth + 1))?;
            self.out.close(b']');
        } else if let Ok(bytes) = value.cast::<PyBytes>() {
            self.out.binary(bytes.as_bytes());
        } else {
            let (label, plainer): (Option<String>, Bound<PyAny>) =
                self.simplify.call1((value,))?.extract()?;
            match label.and_then(|label| label.parse::<Type>().ok()) {
                Some(ty) => self.out.typed(&ty, plainer.extract::<&str>()?.as_bytes()),
                None => self.value(&plainer, depth + 1)?,
            }
        }
        Ok(())
    }

    fn object(&mut self, members: &Bound<'py, PyDict>, depth: usize) -> PyResult<()> {
        self.out.open(b'{');
        // Python's code runs meanwhile, and another thread might change the dict.
        for (key, member) in members.copy()? {
            let name = key.cast_into::<PyString>().or_else(|other| other.into_inner().str())?;
            with_bytes(&name, |name| self.out.key(name))?;
            self.value(&member, depth + 1)?;
        }
        self.out.close(b'}');
        Ok(())
    }
}
