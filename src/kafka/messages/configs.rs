//! DescribeConfigs, AlterConfigs, IncrementalAlterConfigs and ListConfigResources.

use super::NewTopicConfig;
use crate::kafka::wire::{ErrorCode, messages};

messages! {
    struct DescribeConfigsRequest {
        resources: Vec<WantedConfigs>,
        include_synonyms: bool,
        include_documentation: bool [3..],
    }

    struct WantedConfigs {
        resource_type: i8,
        name: String,
        /// Null or empty asks for all.
        keys: Option<Vec<String>>,
    }

    struct DescribeConfigsResponse {
        throttle_time_ms: i32,
        resources: Vec<DescribedConfigs>,
    }

    struct DescribedConfigs {
        error: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
        configs: Vec<DescribedConfig>,
    }

    struct DescribedConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        source: i8,
        is_sensitive: bool,
        /// The values that could apply, from the one that does to the default.
        synonyms: Vec<ConfigSynonym>,
        value_type: i8 [3..],
        documentation: Option<String> [3..],
    }

    struct ConfigSynonym {
        name: String,
        value: Option<String>,
        source: i8,
    }

    struct AlterConfigsRequest {
        resources: Vec<ReplacedConfigs>,
        validate_only: bool,
    }

    struct ReplacedConfigs {
        resource_type: i8,
        name: String,
        configs: Vec<NewTopicConfig>,
    }

    struct IncrementalAlterConfigsRequest {
        resources: Vec<EditedConfigs>,
        validate_only: bool,
    }

    struct EditedConfigs {
        resource_type: i8,
        name: String,
        edits: Vec<ConfigEdit>,
    }

    struct ConfigEdit {
        name: String,
        operation: i8,
        value: Option<String>,
    }

    /// For both ways to alter.
    struct AlterConfigsResponse {
        throttle_time_ms: i32,
        resources: Vec<AlteredConfigs>,
    }

    struct AlteredConfigs {
        error: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
    }

    struct ListConfigResourcesRequest {
        /// Empty asks for all. Version 0 lists only subscriptions to clients' metrics.
        resource_types: Vec<i8> [1..] = vec![16],
    }

    struct ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        resources: Vec<ListedConfigResource>,
    }

    struct ListedConfigResource {
        name: String,
        resource_type: i8 [1..],
    }
}
