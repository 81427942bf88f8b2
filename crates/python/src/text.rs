//! Generators, their answers and chats.

use std::ops::ControlFlow;
use std::path::PathBuf;

use bayplan::ElementType;
use bayplan::text::{self, Message, Prompt, Settings};
use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use crate::arrays::Dtype;
use crate::error::{bad_argument, raise};
use crate::process_bound::ProcessBound;
use crate::settings;

/// The fields of a `text::Completion`.
type Completion = (String, Vec<u32>, Option<String>, usize, usize);
type Messages = Vec<(String, String)>;

#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Generator(ProcessBound<text::Generator>);

#[pymethods]
impl Generator {
    #[new]
    fn new(py: Python<'_>, source: PathBuf, options: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (options, mut raised) = (settings::options(options)?, Ok(()));
        let poll = || {
            raised = Python::attach(|py| py.check_signals());
            if raised.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let outcome = py.detach(|| text::Generator::load_interruptible(source, &options, poll));
        raised
            .and(outcome.map(|it| Self(ProcessBound::new(it.target(), it.clone()))).map_err(raise))
    }

    fn path(&self) -> PathBuf {
        self.0.path().into()
    }

    fn other_variants(&self) -> Vec<String> {
        self.0.other_variants().into()
    }

    fn context_len(&self) -> Option<usize> {
        self.0.context_len()
    }

    fn encode(&self, py: Python<'_>, text: &str) -> PyResult<Vec<u32>> {
        py.detach(|| self.0.encode(text)).map_err(raise)
    }

    fn encode_chat(&self, py: Python<'_>, given: Messages) -> PyResult<Vec<u32>> {
        py.detach(|| self.0.encode_chat(&messages(given))).map_err(raise)
    }

    fn decode(&self, tokens: &Bound<'_, PyAny>) -> PyResult<String> {
        self.0.decode(&read_tokens(tokens)?).map_err(raise)
    }

    fn start(
        &self,
        prompts: Vec<Bound<'_, PyAny>>,
        given: &Bound<'_, PyDict>,
    ) -> PyResult<Answers> {
        let (prompts, settings) =
            (prompts.iter().map(prompt).collect::<PyResult<Vec<_>>>()?, sampling(given)?);
        let generation = given.py().detach(|| self.0.start(prompts, &settings)).map_err(raise)?;
        Ok(self.answers(Source::Prompts(generation)))
    }

    fn chat(&self) -> Answers {
        self.answers(Source::Chat(self.0.chat()))
    }
}

impl Generator {
    fn answers(&self, source: Source) -> Answers {
        Answers(ProcessBound::new(self.0.target(), Mutex::new(source)))
    }
}

/// A generation, or a chat with its last one.
#[derive(Debug)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct Answers(ProcessBound<Mutex<Source>>);

#[derive(Debug)]
enum Source {
    Prompts(text::Generation),
    Chat(text::Chat),
}

impl Source {
    fn generation(&mut self) -> Option<&mut text::Generation> {
        match self {
            Self::Prompts(generation) => Some(generation),
            Self::Chat(chat) => chat.answer(),
        }
    }

    fn chat(&mut self) -> PyResult<&mut text::Chat> {
        if let Self::Chat(chat) = self { Ok(chat) } else { Err(bad_argument("it is no chat")) }
    }
}

impl Answers {
    fn lock(&self) -> PyResult<MutexGuard<'_, Source>> {
        self.0.try_lock().ok_or_else(|| bad_argument("another thread is generating with it"))
    }
}

#[pymethods]
impl Answers {
    /// The text of the next piece, or `None` at the end.
    fn step(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let source = &mut *self.lock()?;
        let piece = py.detach(|| source.generation().and_then(Iterator::next));
        Ok(piece.transpose().map_err(raise)?.map(|piece| piece.text))
    }

    fn completions(&self) -> PyResult<Vec<Completion>> {
        let all = self.lock()?.generation().map_or(Vec::new(), |it| it.completions().to_vec());
        let fields = |it: text::Completion| {
            (
                it.text,
                it.tokens,
                it.end.map(|end| end.to_string()),
                it.prompt_tokens,
                it.reused_tokens,
            )
        };
        Ok(all.into_iter().map(fields).collect())
    }

    fn send(&self, text: &str, given: &Bound<'_, PyDict>) -> PyResult<()> {
        let (settings, mut source) = (sampling(given)?, self.lock()?);
        let chat = source.chat()?;
        given.py().detach(|| chat.send(text, &settings).map(drop)).map_err(raise)
    }

    fn messages(&self) -> PyResult<Messages> {
        Ok(self.lock()?.chat()?.messages().into_iter().map(|it| (it.role, it.content)).collect())
    }

    fn set_messages(&self, given: Messages) -> PyResult<()> {
        self.lock()?.chat().map(|chat| chat.set_messages(messages(given)))
    }
}

fn messages(given: Messages) -> Vec<Message> {
    given.into_iter().map(|(role, content)| Message::new(role, content)).collect()
}

/// A string, a list of tokens, or else an array of features.
fn prompt(given: &Bound<'_, PyAny>) -> PyResult<Prompt> {
    if given.is_instance_of::<PyString>() {
        return given.extract().map(Prompt::Text);
    }
    if given.is_instance_of::<PyList>() {
        return read_tokens(given).map(Prompt::Tokens);
    }
    let name = PyString::new(given.py(), "features").try_into()?;
    let lent = Dtype::of(given.py(), ElementType::F32)?.lend_input(&name, given)?;
    Ok(Prompt::Features(bayplan::files::convert(lent.view()?.1, ElementType::F32).map_err(raise)?))
}

fn read_tokens(given: &Bound<'_, PyAny>) -> PyResult<Vec<u32>> {
    given.extract().map_err(|_| bad_argument("tokens must be whole numbers from 0 up, below 2^32"))
}

fn sampling(given: &Bound<'_, PyDict>) -> PyResult<Settings> {
    let mut settings = Settings::new();
    for (key, value) in given.iter() {
        let key: String = key.extract()?;
        settings = apply(settings, &key, &value).map_err(|cause| {
            bad_argument(format!("`{key}` cannot be {value:?}: {}", cause.value(given.py())))
        })?;
    }
    Ok(settings)
}

fn apply(settings: Settings, key: &str, value: &Bound<'_, PyAny>) -> PyResult<Settings> {
    Ok(match key {
        "max_tokens" => settings.max_tokens(value.extract::<Option<_>>()?.unwrap_or(usize::MAX)),
        "temperature" | "top_k" | "top_p" | "min_p" | "repetition_penalty" | "seed" | "stop"
        | "language"
            if value.is_none() =>
        {
            settings
        }
        "temperature" => settings.temperature(value.extract()?),
        "top_k" => settings.top_k(value.extract()?),
        "top_p" => settings.top_p(value.extract()?),
        "min_p" => settings.min_p(value.extract()?),
        "repetition_penalty" => settings.repetition_penalty(value.extract()?),
        "seed" => settings.seed(value.extract()?),
        "stop" if value.is_instance_of::<PyString>() => settings.stop(value.extract::<String>()?),
        "stop" => value.extract::<Vec<String>>()?.into_iter().fold(settings, Settings::stop),
        "ignore_eos" => settings.ignore_eos(value.extract()?),
        "language" => settings.language(value.extract::<String>()?),
        _ => return Err(bad_argument("there is no such setting")),
    })
}
