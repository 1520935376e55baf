//! Names and text written as SQL that reads back the same.

/// The words that Redshift reserves.
const RESERVED: &str = "aes128 aes256 all allowoverwrite analyse analyze and any array as asc authorization az64 \
    backup between binary blanksasnull both bytedict bzip2 case cast check collate column connect constraint create \
    credentials cross current_date current_time current_timestamp current_user current_user_id default deferrable \
    deflate defrag delta delta32k desc disable distinct do else emptyasnull enable encode encrypt encryption end \
    except explicit false for foreign freeze from full globaldict256 globaldict64k grant group gzip having identity \
    ignore ilike in initially inner intersect interval into is isnull join language leading left like limit localtime \
    localtimestamp lun luns lzo lzop minus mostly16 mostly32 mostly8 natural new not notnull null nulls off offline \
    offset oid old on only open or order outer overlaps parallel partition percent permissions pivot placing primary \
    raw readratio recover references rejectlog resort respect restore right select session_user similar snapshot \
    some sysdate system start table tag tdes text255 text32k then timestamp to top trailing true truncatecolumns \
    union unique unnest unpivot user using verbose wallet when where with without";

/// A name, in quotes if it needs them.
pub fn quote_name(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
        && !RESERVED.split(' ').any(|word| word == name);
    if is_plain { name.to_owned() } else { in_quotes(name) }
}

pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// A name in quotes, for a place where even an unreserved word could be taken for an option.
pub fn in_quotes(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
