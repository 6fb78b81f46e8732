//! The hosts of AWS's own services, which depend on the region's partition.

use crate::session::{DYNAMODB, S3, SQS, Service};

/// Each partition's start of a region's name, its domain, and its domain for IPv4 and IPv6 together.
const PARTITIONS: [(&str, &str, &str); 6] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
];
/// The commercial regions and GovCloud.
const USUAL_PARTITION: (&str, &str, &str) = ("", "amazonaws.com", "api.aws");

/// Which of a service's endpoints the user has asked for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Variant {
    pub is_fips: bool,
    pub is_dual_stack: bool,
}

pub(crate) fn url(service: Service, region: &str, variant: Variant) -> String {
    let partition = PARTITIONS.into_iter().find(|(start, ..)| region.starts_with(start));
    let (_, domain, dual_stack_domain) = partition.unwrap_or(USUAL_PARTITION);
    // In GovCloud, the ordinary endpoints of these two are the FIPS ones.
    let is_fips_anyway = region.starts_with("us-gov-")
        && [SQS, DYNAMODB].contains(&service)
        && !variant.is_dual_stack;
    let (name, fips) =
        (service.name, if variant.is_fips && !is_fips_anyway { "-fips" } else { "" });
    match variant.is_dual_stack {
        false => format!("https://{name}{fips}.{region}.{domain}"),
        true if service == S3 => format!("https://{name}{fips}.dualstack.{region}.{domain}"),
        true => format!("https://{name}{fips}.{region}.{dual_stack_domain}"),
    }
}

fn is_of_aws(host: &str) -> bool {
    PARTITIONS.into_iter().chain([USUAL_PARTITION]).any(|(_, domain, dual_stack)| {
        [domain, dual_stack].iter().any(|end| host.ends_with(&format!(".{end}")))
    })
}

/// What a host such as `glue.us-east-1.amazonaws.com` names, if it is one of AWS.
pub fn service_and_region_of_host(host: &str) -> Option<(&str, &str)> {
    match host.split('.').collect::<Vec<_>>()[..] {
        _ if !is_of_aws(host) => None,
        [_, service, region, "vpce", ..] | [service, region, _, _, ..] => {
            Some((service.trim_end_matches("-fips"), region))
        }
        _ => None,
    }
}

/// The region that `host` names, if it is an endpoint of SQS in any partition.
pub fn region_of_queue_host(host: &str) -> Option<&str> {
    match host.split('.').collect::<Vec<_>>()[..] {
        _ if !is_of_aws(host) => None,
        ["sqs" | "sqs-fips", region, _, _, ..]
        | [region, "queue", ..]
        | [_, "sqs" | "sqs-fips", region, "vpce", ..] => Some(region),
        _ => None,
    }
}
