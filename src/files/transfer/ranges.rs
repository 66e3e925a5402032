//! How a large file is divided: into blocks, which are compared to resume, and pieces, which travel.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::local_error;
use crate::api::{Code, Error, Result, blocking};
use crate::files::sum::{Sum, Tool};

pub const MIB: u64 = 1 << 20;
/// Comparing a block takes two processes on the host.
const MOST_BLOCKS: u64 = 256;
/// The most that the lanes carry before they open new channels. Where the server allows few, a command
/// may have to wait for that.
const LONGEST_ROUND: u64 = 384 * MIB;

#[derive(Clone, Copy)]
pub struct Layout {
    pub size: u64,
}

impl Layout {
    pub fn block_mib(self) -> u64 {
        self.size.div_ceil(MOST_BLOCKS * MIB).max(2)
    }

    pub fn blocks(self) -> u64 {
        self.size.div_ceil(self.block_mib() * MIB)
    }

    fn block(self, index: u64) -> Range<u64> {
        let length = self.block_mib() * MIB;
        index * length..self.size.min((index + 1) * length)
    }

    /// The ranges of `file` that differ from the other side's blocks, which are none on a fresh start.
    pub async fn missing(
        self,
        file: &Arc<File>,
        path: &Path,
        tool: Tool,
        theirs: Vec<String>,
    ) -> Result<Vec<Range<u64>>> {
        let (file, failed) = (file.clone(), local_error(path));
        blocking(move || {
            let mut missing: Vec<Range<u64>> = Vec::new();
            for index in 0..self.blocks() {
                let block = self.block(index);
                if let Some(sum) = theirs.get(index as usize).and_then(|line| Sum::parse(line))
                    && tool.sum_range(&file, block.clone()).map_err(&failed)? == sum
                {
                    continue;
                }
                match missing.last_mut() {
                    Some(last) if last.end == block.start => last.end = block.end,
                    _ => missing.push(block),
                }
            }
            Ok(missing)
        })
        .await
    }

    pub async fn sum(self, file: &Arc<File>, path: &Path, tool: Tool) -> Result<Sum> {
        let (file, failed) = (file.clone(), local_error(path));
        blocking(move || tool.sum_range(&file, 0..self.size).map_err(failed)).await
    }
}

pub fn length(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// Even shares of `missing` for so many lanes. Each starts at a whole MiB.
pub fn pieces(missing: &[Range<u64>], lanes: usize) -> Vec<Range<u64>> {
    let (total, lanes) = (length(missing), lanes as u64);
    let count = total.div_ceil(LONGEST_ROUND).max(1) * lanes;
    let step = total.div_ceil(count).next_multiple_of(MIB).max(2 * MIB);
    let split = |range: &Range<u64>| {
        let end = range.end;
        range.clone().step_by(step as usize).map(move |start| start..end.min(start + step))
    };
    missing.iter().flat_map(split).collect()
}

/// The name of an unfinished copy: the same for the same `destination` and `source`, and with the
/// same beginning for the same `destination`.
pub fn part_name(destination: &[u8], source: &[u8]) -> String {
    let short = |bytes| Tool::Md5sum.sum(bytes).as_str()[..12].to_owned();
    format!(".towline-{}.{}", short(destination), short(source))
}

/// Whether what has arrived is worth keeping after this.
pub fn can_resume(error: &Error) -> bool {
    error.is_transport() || matches!(error.code, Code::Cancelled | Code::Busy)
}

pub fn resume_hint(error: Error, part: &str) -> Error {
    error.hint(format!("repeat the copy to resume it; what has arrived is in {part}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_what_is_missing_and_start_at_whole_mib() {
        for (end, lanes) in [(9 * MIB + 1, 6), (256 * MIB, 1), (5000 * MIB + 7, 6)] {
            let missing = [0..2 * MIB, 4 * MIB..end];
            let pieces = pieces(&missing, lanes);
            assert_eq!(length(&pieces), length(&missing));
            assert!(pieces.windows(2).all(|pair| pair[0].end <= pair[1].start));
            let longest = LONGEST_ROUND / lanes as u64;
            assert!(pieces.iter().all(|piece| piece.start % MIB == 0 && piece.end - piece.start <= longest));
        }
    }
}
