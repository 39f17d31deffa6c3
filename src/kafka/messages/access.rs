//! The APIs for ACLs, quotas and SCRAM credentials.

use bytes::Bytes;

use crate::kafka::wire::{ErrorCode, messages};

/// Each filter of a DeleteAcls request has the same fields as a whole DescribeAcls request.
pub type DescribeAclsRequest = AclSelection;

messages! {
    /// Null picks any, and so does the code 1.
    struct AclSelection {
        resource_type: i8,
        resource_name: Option<String>,
        pattern_type: i8,
        principal: Option<String>,
        host: Option<String>,
        operation: i8,
        permission: i8,
    }

    struct DescribeAclsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        resources: Vec<AclResource>,
    }

    struct AclResource {
        resource_type: i8,
        resource_name: String,
        pattern_type: i8,
        acls: Vec<DescribedAcl>,
    }

    struct DescribedAcl {
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }

    struct CreateAclsRequest {
        creations: Vec<AclCreation>,
    }

    struct AclCreation {
        resource_type: i8,
        resource_name: String,
        pattern_type: i8,
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }

    struct CreateAclsResponse {
        throttle_time_ms: i32,
        results: Vec<CreatedAcl>,
    }

    struct CreatedAcl {
        error: ErrorCode,
        error_message: Option<String>,
    }

    struct DeleteAclsRequest {
        filters: Vec<AclSelection>,
    }

    struct DeleteAclsResponse {
        throttle_time_ms: i32,
        results: Vec<DeletedAcls>,
    }

    struct DeletedAcls {
        error: ErrorCode,
        error_message: Option<String>,
        acls: Vec<DeletedAcl>,
    }

    struct DeletedAcl {
        error: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        resource_name: String,
        pattern_type: i8,
        principal: String,
        host: String,
        operation: i8,
        permission: i8,
    }

    struct DescribeClientQuotasRequest {
        components: Vec<QuotaComponent>,
        /// Leaves out entities that have a type which no component names.
        strict: bool,
    }

    struct QuotaComponent {
        entity_type: String,
        /// 0 for `name`, 1 for the default, and 2 for any.
        match_type: i8,
        name: Option<String>,
    }

    struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        entries: Option<Vec<DescribedQuota>>,
    }

    struct DescribedQuota {
        entity: Vec<QuotaEntity>,
        values: Vec<QuotaValue>,
    }

    struct QuotaEntity {
        entity_type: String,
        /// Null for the default.
        name: Option<String>,
    }

    struct QuotaValue {
        key: String,
        value: f64,
    }

    struct AlterClientQuotasRequest {
        entries: Vec<QuotaAlteration>,
        validate_only: bool,
    }

    struct QuotaAlteration {
        entity: Vec<QuotaEntity>,
        edits: Vec<QuotaEdit>,
    }

    struct QuotaEdit {
        key: String,
        value: f64,
        remove: bool,
    }

    struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<AlteredQuota>,
    }

    struct AlteredQuota {
        error: ErrorCode,
        error_message: Option<String>,
        entity: Vec<QuotaEntity>,
    }

    struct DescribeUserScramCredentialsRequest {
        /// Null or empty asks for all.
        users: Option<Vec<ScramUser>>,
    }

    struct ScramUser {
        name: String,
    }

    struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        results: Vec<DescribedScramUser>,
    }

    struct DescribedScramUser {
        name: String,
        error: ErrorCode,
        error_message: Option<String>,
        credentials: Vec<DescribedCredential>,
    }

    struct DescribedCredential {
        /// 1 for SHA-256, and 2 for SHA-512.
        mechanism: i8,
        iterations: i32,
    }

    struct AlterUserScramCredentialsRequest {
        deletions: Vec<CredentialDeletion>,
        upsertions: Vec<CredentialUpsertion>,
    }

    struct CredentialDeletion {
        name: String,
        mechanism: i8,
    }

    struct CredentialUpsertion {
        name: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        results: Vec<AlteredScramUser>,
    }

    struct AlteredScramUser {
        name: String,
        error: ErrorCode,
        error_message: Option<String>,
    }
}
