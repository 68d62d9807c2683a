//! A history's bytes as a stream of text, however large the file is.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::Fault;

/// Far beyond any real line. It bounds the memory that a file without line ends takes.
pub(super) const MAX_LINE_BYTES: u64 = 1 << 20;
/// The format is told from so many lines. Titles, notes and a shell's prompt may come first.
const HEAD_LINES: usize = 100;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Bytes that are not UTF-8 are replaced: all values that count are ASCII, so a job's name in another
/// encoding does no harm.
pub(super) struct Text<'a> {
    /// The first lines, without their ends.
    pub(super) head: Vec<String>,
    rest: Box<dyn BufRead + 'a>,
}

impl<'a> Text<'a> {
    /// Unpacks gzip, and decodes UTF-16 if there is a byte order mark.
    pub(super) fn open(file: impl Read + 'a) -> Result<Self, Fault> {
        let mut file = BufReader::new(file);
        let unpacked: Box<dyn Read> = match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
            true => Box::new(MultiGzDecoder::new(file)),
            false => Box::new(file),
        };
        let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(unpacked);
        let (mut text, mut start) =
            (LineFeeds { inner: decoded, is_after_return: false }, Vec::new());
        (&mut text).take(4096).read_to_end(&mut start)?;
        if start.contains(&0) {
            return Err(Fault::Binary);
        }
        let mut rest = BufReader::new(Cursor::new(start).chain(text));
        let head = lines(&mut rest, 1).take(HEAD_LINES).map(|line| Ok(line?.1));
        Ok(Self { head: head.collect::<Result<_, Fault>>()?, rest: Box::new(rest) })
    }

    /// All that follows the first `skipped` lines. It ends with a line feed.
    pub(super) fn after(self, skipped: usize) -> impl BufRead + 'a {
        let head: String = self.head.iter().skip(skipped).flat_map(|line| [line, "\n"]).collect();
        Cursor::new(head).chain(self.rest).chain(&b"\n"[..])
    }
}

/// Each line with its number, counted from `first`.
pub(super) fn lines(
    mut text: impl BufRead,
    first: u64,
) -> impl Iterator<Item = Result<(u64, String), Fault>> {
    (first..).map_while(move |line| {
        let mut bytes = Vec::new();
        match (&mut text).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes) {
            Ok(0) => None,
            Ok(length) if length as u64 == MAX_LINE_BYTES => Some(Err(Fault::LongLine(line))),
            Ok(_) => {
                Some(Ok((line, String::from_utf8_lossy(&bytes).trim_end_matches('\n').into())))
            }
            Err(error) => Some(Err(error.into())),
        }
    })
}

/// Turns CR LF, and a lone CR, into LF.
struct LineFeeds<R> {
    inner: R,
    is_after_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.inner.read(buffer)?, 0);
            for at in 0..read {
                let byte = buffer[at];
                if !std::mem::replace(&mut self.is_after_return, byte == b'\r') || byte != b'\n' {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
