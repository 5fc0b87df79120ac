//! Calls to a replica that do not go through the API server.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Cluster;

/// The secret path by which the API server calls an endpoint such as `/guard`.
pub async fn path_of(cluster: &Cluster, endpoint: &str) -> String {
    let kinds = "get mutatingwebhookconfigurations,validatingwebhookconfigurations";
    let paths = cluster.run(&format!("{kinds} -o jsonpath={{..service.path}}")).await;
    paths.split(' ').find(|path| path.starts_with(&format!("{endpoint}/"))).unwrap_or(endpoint).into()
}

/// Calls the first replica as its scheduler or the API server would.
pub async fn call(cluster: &Cluster, endpoint: &str, body: &str) -> (u16, String) {
    call_at(cluster, &path_of(cluster, endpoint).await, body).await
}

/// Calls the first replica directly: its extender on loopback, or a webhook over TLS.
pub async fn call_at(cluster: &Cluster, path: &str, body: &str) -> (u16, String) {
    let ports = cluster.replicas.ports(0).unwrap();
    let mut config = kube::Config::new(format!("http://127.0.0.1:{}", ports.extender).parse().unwrap());
    if path != "/filter" {
        let secret = Api::<Secret>::namespaced(cluster.client.clone(), "gres-system")
            .get("gres-operator")
            .await
            .unwrap();
        config = kube::Config::new(format!("https://127.0.0.1:{}", ports.webhook).parse().unwrap());
        config.root_cert = Some(
            CertificateDer::pem_slice_iter(&secret.data.unwrap()["ca.crt"].0)
                .map(|ca| ca.unwrap().to_vec())
                .collect(),
        );
        config.tls_server_name = Some("gres-operator.gres-system.svc".into());
    }
    config.default_retry = false;
    let request = http::Request::post(path).body(body.as_bytes().to_vec().into()).unwrap();
    let response = Client::try_from(config).unwrap().send(request).await.unwrap();
    (
        response.status().as_u16(),
        String::from_utf8(response.into_body().collect_bytes().await.unwrap().to_vec()).unwrap(),
    )
}
