//! The syntax of slurm.conf: comments, continued lines, `Include`, and pairs of keys and values.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use dronekeeper_api::{excerpt, normalise_text, printable};

// The first two limits are for all files together. The depth alone would not bound the work, as a
// file can include another many times.
const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 10_000;
const MAX_DEPTH: usize = 16;

/// The most that slurm.conf takes for a number of seconds or of nodes.
pub(super) const LARGEST: u64 = 65_533;

/// A slurm.conf that cannot be read: the file, the line and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(&format!("{origin}: {message}")))]
pub struct ConfError {
    origin: String,
    message: String,
}

/// One logical line. Its keys are in lower case.
#[derive(Debug, Clone)]
pub(super) struct Line {
    /// `file:number`.
    pub(super) origin: String,
    pub(super) pairs: Vec<(String, String)>,
    /// Each pair that the file has on this line, as it is spelt there.
    spelling: Vec<String>,
}

impl Line {
    /// The last value of any of these keys.
    pub(super) fn get(&self, keys: &[&str]) -> Option<&str> {
        let mut pairs = self.pairs.iter().rev();
        pairs.find(|(key, _)| keys.contains(&key.as_str())).map(|(_, value)| value.as_str())
    }

    /// The line as the file has it, without its comment.
    pub(super) fn text(&self) -> String {
        printable(&self.spelling.join(" ").replace('\\', r"\\").replace('#', r"\#"))
    }

    /// The same, with `nodes` as its `Nodes`.
    pub(super) fn text_with_nodes(&self, nodes: &str) -> String {
        let is_nodes = |pair: &String| {
            pair.split('=').next().is_some_and(|key| key.trim().eq_ignore_ascii_case("nodes"))
        };
        let mut line = self.clone();
        let place = line.spelling.iter().position(is_nodes).unwrap_or(1);
        line.spelling.retain(|pair| !is_nodes(pair));
        line.spelling.insert(place.min(line.spelling.len()), format!("Nodes={nodes}"));
        line.text()
    }

    pub(super) fn error(&self, message: impl ToString) -> ConfError {
        ConfError { origin: self.origin.clone(), message: message.to_string() }
    }
}

/// Gives a file's bytes.
pub(super) type Source<'a> = &'a mut dyn FnMut(&Path) -> io::Result<Vec<u8>>;

struct Reader<'a> {
    source: Source<'a>,
    /// The main file's folder. A relative `Include` starts here, even in a file that lies elsewhere.
    folder: PathBuf,
    lines: Vec<Line>,
    bytes_left: u64,
    files: usize,
}

/// The [`Source`] for this host's files. It stops just beyond the limit of size.
pub(super) fn from_disk(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
}

pub(super) fn read(file: &Path, source: Source<'_>) -> Result<Vec<Line>, ConfError> {
    let folder = file.parent().unwrap_or(file).to_owned();
    let mut reader = Reader { source, folder, lines: Vec::new(), bytes_left: MAX_BYTES, files: 0 };
    let error = |message| ConfError { origin: file.display().to_string(), message };
    let text = reader.load(file).map_err(error)?;
    reader.add_lines(file, &text, 0)?;
    match reader.lines.is_empty() {
        true => Err(error("has no line of the form Key=Value".to_owned())),
        false => Ok(reader.lines),
    }
}

impl Reader<'_> {
    fn load(&mut self, file: &Path) -> Result<String, String> {
        let bytes = (self.source)(file).map_err(|cause| format!("cannot be read: {cause}"))?;
        self.files += 1;
        let left =
            self.bytes_left.checked_sub(bytes.len() as u64).filter(|_| self.files <= MAX_FILES);
        self.bytes_left = left.ok_or("is beyond the limit of 16 MiB and 10,000 files in all")?;
        // UTF-16 and binary files are full of NULs.
        if bytes.contains(&0) {
            return Err("is not plain text; save it as UTF-8".to_owned());
        }
        // A comment may be in any encoding, so invalid UTF-8 is no error.
        Ok(normalise_text(&String::from_utf8_lossy(&bytes)).replace('\r', "\n"))
    }

    fn add_lines(&mut self, file: &Path, text: &str, depth: usize) -> Result<(), ConfError> {
        for (number, text) in logical_lines(text) {
            let origin = format!("{}:{number}", file.display());
            let mut line = Line { origin, pairs: Vec::new(), spelling: Vec::new() };
            match text.split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    self.include(&line, name.trim(), depth)?;
                }
                _ => {
                    add_pairs(&mut line, &text).map_err(|message| line.error(message))?;
                    self.lines.push(line);
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, line: &Line, name: &str, depth: usize) -> Result<(), ConfError> {
        // Slurm does not expand wildcards, and skips such a line.
        if name.contains('*') {
            return Ok(());
        }
        if depth == MAX_DEPTH {
            return Err(line.error("the files include each other"));
        }
        let cluster = self.lines.iter().rev().find_map(|line| line.get(&["clustername"]));
        let file = self.folder.join(name.replace("%c", &cluster.unwrap_or("%c").to_lowercase()));
        let text =
            self.load(&file).map_err(|cause| line.error(format!("{} {cause}", file.display())))?;
        self.add_lines(&file, &text, depth + 1)
    }
}

/// Drops comments and empty lines, and joins continued lines. Each line comes with the number of the
/// line in the file on which it starts.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut is_continued) = (Vec::<(usize, String)>::new(), false);
    for (index, part) in text.lines().enumerate() {
        if !std::mem::take(&mut is_continued) {
            lines.push((index + 1, String::new()));
        }
        let Some((_, line)) = lines.last_mut() else { continue };
        let mut characters = part.chars();
        while let Some(character) = characters.next() {
            let rest = characters.as_str().trim_start();
            match character {
                '#' => break,
                '\\' if rest.is_empty() || rest.starts_with('#') && rest != characters.as_str() => {
                    is_continued = true;
                    break;
                }
                '\\' => line.extend(characters.next()),
                _ => line.push(character),
            }
        }
    }
    let trimmed = lines.into_iter().map(|(number, line)| (number, line.trim().to_owned()));
    trimmed.filter(|(_, line)| !line.is_empty()).collect()
}

fn add_pairs(line: &mut Line, mut rest: &str) -> Result<(), String> {
    while !rest.is_empty() {
        let malformed = || format!("`{}` is not of the form Key=Value", excerpt(rest));
        let (key, after) = rest.split_once('=').ok_or_else(malformed)?;
        let (key, after) = (key.trim_end_matches(['+', '-', '*', '/']).trim(), after.trim_start());
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)) {
            return Err(malformed());
        }
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or("a quotation mark is not closed")?,
            None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
        };
        line.pairs.push((key.to_ascii_lowercase(), value.to_owned()));
        line.spelling.push(rest[..rest.len() - after.len()].trim_end().to_owned());
        rest = after.trim_start();
    }
    Ok(())
}
