//! Format 1 of a ring file: gzip around a magic number, a JSON header and a row of device ids per replica.

use std::io::{self, Read, Write};

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Device, Error, History, MOST_DEVICES, Ring, Table, check_devices, checked_parts};

type Object = Map<String, Value>;

const MAGIC: &[u8] = b"R1NG";
const FORMAT: u16 = 1;
const MARK: &str = "swift-operator";
/// In the header of a file whose second row holds the sources of a copy.
const COPYING: &str = "swift-operator-copying";
/// A small gzip file can unpack to a gigabyte. The header in turn bounds the table.
const LONGEST_HEADER: usize = 4 << 20;

/// The devices of any ring in format 1, even one that [`Ring::read`] refuses.
pub fn devices(gzipped: &[u8]) -> Result<Vec<Device>, Error> {
    let mut header = read_header(&mut MultiGzDecoder::new(gzipped))?;
    let entries: Vec<Option<Object>> = take(&mut header, "devs")?;
    let device = |mut entry: Object| {
        let device = Device {
            host: take(&mut entry, "ip")?,
            name: take(&mut entry, "device")?,
            port: take(&mut entry, "port").unwrap_or_default(),
            region: take(&mut entry, "region").unwrap_or(1),
            zone: take(&mut entry, "zone").unwrap_or_default(),
            weight: take(&mut entry, "weight").unwrap_or_default(),
            meta: take(&mut entry, "meta").unwrap_or_default(),
            other: entry,
        };
        Ok(tidy(device))
    };
    entries.into_iter().flatten().map(device).collect()
}

impl Ring {
    /// Refuses a ring that we do not fully understand, since we could not change it safely.
    pub fn read(gzipped: &[u8]) -> Result<Ring, Error> {
        let mut plain = MultiGzDecoder::new(gzipped);
        let mut header = read_header(&mut plain)?;
        if take::<Option<u64>>(&mut header, "next_part_power")?.is_some() {
            return Err(Error::PowerChanging);
        }
        if header.get("dev_id_bytes").is_some_and(|bytes| bytes != 2) {
            return Err(bad_key("dev_id_bytes"));
        }
        let power =
            32u8.checked_sub(take(&mut header, "part_shift")?).ok_or_else(|| bad_key("part_shift"))?;
        let replicas: f64 = take(&mut header, "replica_count")?;
        if replicas.fract() != 0.0 {
            return Err(Error::Fractional);
        }
        let parts = checked_parts(power, replicas as usize)?;
        let decode = match take::<Option<String>>(&mut header, "byteorder")?.as_deref() {
            // Swift takes a ring without the key to be in the order of the machine that reads it.
            Some("little") | None => u16::from_le_bytes,
            Some("big") => u16::from_be_bytes,
            Some(_) => return Err(bad_key("byteorder")),
        };
        let history = header.remove(MARK).map(|json| History::from_json(json, parts)).transpose()?;
        let devices = read_devices(take(&mut header, "devs")?)?;
        let table = read_table(&mut plain, Table::vacant(parts, replicas as usize), decode)?;
        for (part, ids) in table.iter().enumerate() {
            if let Some(&id) =
                ids.iter().find(|&&id| devices.get(usize::from(id)).is_none_or(Option::is_none))
            {
                return Err(Error::NoSuchDevice { part, id });
            }
        }
        let is_copying = header.remove(COPYING).is_some() && table.replicas == 2;
        let ring = Ring { devices, table, sources: None, history, other: header };
        Ok(if is_copying { ring.split_sources() } else { ring })
    }

    /// Equal rings give equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let entries = self.devices.iter().enumerate().map(|(id, it)| it.as_ref().map(|it| entry(id, it)));
        let mut header = self.other.clone();
        header.insert("devs".into(), entries.collect());
        header.insert("part_shift".into(), (32 - self.part_power()).into());
        header.insert("replica_count".into(), (self.replicas() + usize::from(self.is_copying())).into());
        header.extend(self.is_copying().then(|| (COPYING.into(), true.into())));
        header.insert("byteorder".into(), "little".into());
        header.extend(self.history.as_ref().map(|history| (MARK.into(), history.to_json())));
        let json = ascii(&Value::Object(header).to_string());

        let write = || {
            let mut file = GzEncoder::new(Vec::new(), Compression::default());
            let length = (json.len() as u32).to_be_bytes();
            file.write_all(&[MAGIC, &FORMAT.to_be_bytes(), &length, json.as_bytes()].concat())?;
            for replica in 0..self.replicas() {
                let row: Vec<_> = self.table.iter().flat_map(|ids| ids[replica].to_le_bytes()).collect();
                file.write_all(&row)?;
            }
            let sources: Vec<_> = self.sources.iter().flatten().flat_map(|id| id.to_le_bytes()).collect();
            file.write_all(&sources)?;
            file.finish()
        };
        write().expect("writing to memory cannot fail")
    }
}

/// Drops the keys that writing puts back, so that a device is the same before and after it was stored.
pub fn tidy(mut device: Device) -> Device {
    device.other.retain(|key, value| match key.as_str() {
        "replication_ip" => *value != *device.host,
        "replication_port" => *value != device.port,
        "id" | "region" | "zone" | "ip" | "port" | "device" | "weight" | "meta" => false,
        _ => true,
    });
    device
}

fn read_header(plain: &mut impl Read) -> Result<Object, Error> {
    let mut start = [0; 10];
    plain.read_exact(&mut start).map_err(unreadable)?;
    let [magic @ .., f0, f1, l0, l1, l2, l3] = start;
    if magic != MAGIC {
        return Err(Error::Damaged("it does not begin as a ring does".into()));
    }
    let format = u16::from_be_bytes([f0, f1]);
    if format != FORMAT {
        return Err(Error::Format(format));
    }
    let length = u32::from_be_bytes([l0, l1, l2, l3]) as usize;
    if length > LONGEST_HEADER {
        return Err(Error::TooLarge { what: "ring's header", most: LONGEST_HEADER });
    }
    let mut json = vec![0; length];
    plain.read_exact(&mut json).map_err(unreadable)?;
    serde_json::from_slice(&json).map_err(|_| Error::Damaged("its header is no JSON object".into()))
}

fn read_devices(entries: Vec<Option<Object>>) -> Result<Vec<Option<Device>>, Error> {
    if entries.len() > MOST_DEVICES {
        return Err(Error::TooManyDevices(entries.len()));
    }
    let device = |id, mut entry: Object| {
        if take::<usize>(&mut entry, "id")? != id {
            return Err(bad_key("id"));
        }
        let device = Device {
            host: take(&mut entry, "ip")?,
            name: take(&mut entry, "device")?,
            port: take(&mut entry, "port")?,
            region: take::<Option<_>>(&mut entry, "region")?.unwrap_or(1),
            zone: take(&mut entry, "zone")?,
            weight: take(&mut entry, "weight")?,
            meta: take::<Option<_>>(&mut entry, "meta")?.unwrap_or_default(),
            other: entry,
        };
        Ok(tidy(device))
    };
    let devices =
        entries.into_iter().enumerate().map(|(id, entry)| entry.map(|it| device(id, it)).transpose());
    let devices: Vec<_> = devices.collect::<Result<_, _>>()?;
    check_devices(devices.iter().flatten())?;
    Ok(devices)
}

fn read_table(plain: &mut impl Read, mut table: Table, decode: fn([u8; 2]) -> u16) -> Result<Table, Error> {
    let length = 2 * table.parts();
    let mut row = Vec::with_capacity(length);
    for replica in 0..table.replicas {
        row.clear();
        plain.take(length as u64).read_to_end(&mut row).map_err(unreadable)?;
        if row.len() < length {
            let fractional = replica > 0 && replica + 1 == table.replicas;
            return Err(if fractional { Error::Fractional } else { Error::Damaged("it ends early".into()) });
        }
        for (part, &id) in row.as_chunks().0.iter().enumerate() {
            table.part_mut(part)[replica] = decode(id);
        }
    }
    // Reading on to the end also checks the checksum.
    match plain.read(&mut [0]).map_err(unreadable)? {
        0 => Ok(table),
        _ => Err(Error::Damaged("something follows its table".into())),
    }
}

fn entry(id: usize, device: &Device) -> Value {
    let Device { region, zone, host, port, name, weight, meta, other } = device;
    let mut entry = json!({
        "id": id, "region": region, "zone": zone, "ip": host, "port": port, "device": name,
        "weight": weight, "meta": meta, "replication_ip": host, "replication_port": port,
    });
    for (key, value) in other {
        entry[key] = value.clone();
    }
    entry
}

/// The format asks for ASCII. In JSON anything else is inside a string, where it can be escaped.
fn ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => ascii += &format!("\\u{unit:04x}"),
        }
    }
    ascii
}

/// Removes a key. One that is missing reads as `null`.
fn take<T: DeserializeOwned>(object: &mut Object, key: &str) -> Result<T, Error> {
    serde_json::from_value(object.remove(key).unwrap_or_default()).map_err(|_| bad_key(key))
}

fn bad_key(key: &str) -> Error {
    Error::Damaged(format!("a value of `{key}` in its header is missing or not understood"))
}

fn unreadable(error: io::Error) -> Error {
    Error::Damaged(error.to_string())
}
