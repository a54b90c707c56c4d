//! Signs S3 requests with AWS Signature Version 4. Many versions of curl sign an upload's body or path wrongly.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::url::Url;
use crate::base::regular_file;

#[derive(Clone, Serialize, Deserialize)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

impl AccessKey {
    /// The headers that authorise a request with no query. `payload_hash` is that of its body.
    pub fn sign(
        &self,
        region: &str,
        method: &str,
        address: &Url,
        payload_hash: &str,
        now: SystemTime,
    ) -> Vec<(String, String)> {
        let time = humantime::format_rfc3339_seconds(now)
            .to_string()
            .replace(['-', ':'], "");
        let scope = format!("{}/{region}/s3/aws4_request", &time[..8]);

        // In the order of their names.
        let mut headers = vec![
            ("host", address.host.as_str()),
            ("x-amz-content-sha256", payload_hash),
            ("x-amz-date", &time),
        ];
        if let Some(token) = &self.session_token {
            headers.push(("x-amz-security-token", token));
        }
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let lines: String = headers
            .iter()
            .map(|(name, value)| format!("{name}:{value}\n"))
            .collect();

        let canonical_request = format!("{method}\n{}\n\n{lines}\n{names}\n{payload_hash}", address.path);
        let request_hash = hex(&Sha256::digest(canonical_request));
        let string_to_sign = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{request_hash}");
        let signature = hex(&hmac(&self.signing_key(&scope), &string_to_sign));

        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope},SignedHeaders={names},Signature={signature}",
            self.id
        );
        headers.push(("authorization", &authorization));
        headers
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    fn signing_key(&self, scope: &str) -> Vec<u8> {
        let mut key = format!("AWS4{}", self.secret).into_bytes();
        for part in scope.split('/') {
            key = hmac(&key, part);
        }
        key
    }
}

pub fn payload_hash(upload: Option<&Path>) -> io::Result<String> {
    let mut hasher = Sha256::new();
    if let Some(path) = upload {
        let mut reader = BufReader::with_capacity(64 << 10, regular_file::open(path)?);
        while !reader.fill_buf()?.is_empty() {
            hasher.update(reader.buffer());
            reader.consume(reader.buffer().len());
        }
    }
    Ok(hex(&hasher.finalize()))
}

/// RFC 2104 with SHA-256.
fn hmac(key: &[u8], message: &str) -> Vec<u8> {
    let mut block = [0; 64];
    let key = if key.len() > block.len() {
        &Sha256::digest(key)[..]
    } else {
        key
    };
    block[..key.len()].copy_from_slice(key);
    let hash = |pad: u8, text: &[u8]| {
        Sha256::new_with_prefix(block.map(|byte| byte ^ pad))
            .chain_update(text)
            .finalize()
    };
    let inner = hash(0x36, message.as_bytes());
    hash(0x5c, &inner).to_vec()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hmac_gives_the_values_of_rfc_4231() {
        let check = |key: &[u8], message, expected| assert_eq!(hex(&hmac(key, message)), expected);
        check(
            b"Jefe",
            "what do ya want for nothing?",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        );
        let message = "Test Using Larger Than Block-Size Key - Hash Key First";
        check(
            &[0xaa; 131],
            message,
            "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54",
        );
    }
}
