//! What `WWW-Authenticate` asks for.

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Challenge {
    pub resource_metadata: Option<String>,
    pub scope: Option<String>,
    pub error: Option<String>,
    /// Whether the server names DPoP and not Bearer.
    pub demands_dpop: bool,
}

impl Challenge {
    pub fn parse(headers: &HeaderMap) -> Self {
        let values = headers.get_all(WWW_AUTHENTICATE).into_iter().filter_map(|value| value.to_str().ok());
        let all = values.flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok));
        let ours: Vec<_> =
            all.filter(|one| ["bearer", "dpop"].iter().any(|scheme| one.scheme.eq_ignore_ascii_case(scheme))).collect();
        let param = |name: &str| {
            let mut params = ours.iter().flat_map(|one| &one.params);
            params.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        let demands_dpop = !ours.is_empty() && ours.iter().all(|one| one.scheme.eq_ignore_ascii_case("dpop"));
        Self {
            resource_metadata: param("resource_metadata"),
            scope: param("scope"),
            error: param("error"),
            demands_dpop,
        }
    }

    pub fn scopes(&self) -> impl Iterator<Item = String> {
        self.scope.iter().flat_map(|scope| scope.split_whitespace().map(String::from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_only_the_params_of_its_own_schemes() {
        let header = r#"Basic realm="a, scope=\"x\"", scope=y, bearer error_description="scope=\"z\"", Scope="a b", error=invalid_token"#;
        let challenge = Challenge::parse(&HeaderMap::from_iter([(WWW_AUTHENTICATE, header.parse().unwrap())]));
        assert_eq!(
            challenge,
            Challenge { scope: Some("a b".into()), error: Some("invalid_token".into()), ..Challenge::default() }
        );
    }
}
