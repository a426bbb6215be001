//! The gzipped tar file in which the Go operator keeps rings and builders.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::Error;

/// A small gzip file can unpack to a gigabyte.
const LONGEST: usize = 64 << 20;

/// The regular files, by their paths without a leading `./`.
pub fn read(tar_gz: &[u8]) -> Result<BTreeMap<String, Vec<u8>>, Error> {
    let mut plain = GzDecoder::new(tar_gz).take(LONGEST as u64 + 1);
    let files = unpack(&mut plain);
    if plain.limit() == 0 {
        return Err(Error::TooLarge { what: "archive of rings", most: LONGEST });
    }
    files.map_err(|error| Error::Archive(error.to_string()))
}

/// Equal files give equal bytes.
pub fn write(files: &BTreeMap<String, Vec<u8>>) -> Vec<u8> {
    pack(files).expect("writing to memory cannot fail")
}

fn unpack(plain: &mut impl Read) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(&mut *plain).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let path = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            files.insert(path, bytes);
        }
    }
    // The checksum comes after the last entry.
    io::copy(plain, &mut io::sink())?;
    Ok(files)
}

fn pack(files: &BTreeMap<String, Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, bytes) in files {
        // The library's own way to name an entry refuses some paths that `read` can return.
        if path.len() > 100 {
            append(&mut archive, tar::EntryType::GNULongName, "././@LongLink", path.as_bytes())?;
        }
        append(&mut archive, tar::EntryType::Regular, path, bytes)?;
    }
    archive.into_inner()?.finish()
}

fn append(
    archive: &mut tar::Builder<impl io::Write>,
    kind: tar::EntryType,
    path: &str,
    bytes: &[u8],
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name.iter_mut().zip(path.bytes()).for_each(|(to, from)| *to = from);
    header.set_entry_type(kind);
    header.set_size(bytes.len() as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    archive.append(&header, bytes)
}
